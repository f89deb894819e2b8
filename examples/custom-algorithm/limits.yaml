routes:
  /classic: {rate: 20/10s, algorithm: classic-elastic}
  /elastic: {rate: 20/10s, algorithm: elastic-window}
