# No header tells how many guesses are left.
policies:
  perIp: 600/minute
  failuresPerNetwork: {rate: 10/15 minutes, key: network, countStatus: [401, 403], hidden: true}
  # The handler charges this one, as the account's name is in the body.
  failuresPerAccount: {rate: 5/15 minutes, key: identity, hidden: true}

default: perIp
routes:
  POST /login: [default, failuresPerNetwork]
