# No header tells how many guesses are left.
policies:
  perIp: 600/minute
  # A network that keeps guessing is shut out for longer each time.
  failuresPerNetwork: {rate: 10/15 minutes, key: network, countStatus: [401, 403], ban: [15m, 1h, 1d], hidden: true}
  # The handler charges this one, as the account's name is in the body. It has no
  # ban, as anyone can type a name, and so could shut its owner out for a day.
  # With settle, an attempt is an open charge until its password has been checked.
  failuresPerAccount: {rate: 5/15 minutes, key: identity, settle: true, hidden: true}

default: perIp
routes:
  POST /login: [default, failuresPerNetwork]
