# No header tells how many guesses are left.
policies:
  perIp: 600/minute
  failuresPerIp: {rate: 10/15 minutes, countStatus: [401], hidden: true}
  # The handler charges this one, as the account's name is in the body.
  failuresPerAccount: {rate: 5/15 minutes, key: identity, hidden: true}

default: perIp
routes:
  POST /login: [default, failuresPerIp]
