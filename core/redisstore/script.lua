-- Decides a batch of requests, each atomically. wire.go has the layout of the
-- argument and of the reply.
--
-- A request goes one of two ways. The shortcut, below, admits the commonest one at
-- about half the cost ("Redis" in examples/bench). All others go the long way, which
-- runs the algorithms' own steps. A script builds its functions anew at every call,
-- so those of the long way are built only when a request needs them.

local pack, unpackFrom, try = struct.pack, struct.unpack, redis.pcall
local unpack = table.unpack or unpack -- Lua 5.4 has the first, and 5.1 the second
local KEYS, argument = KEYS, ARGV[1]
if argument == '' then return '' end -- its requests have stopped waiting

local TAKE = 0
local OP_SIZE = 43
-- A record is a version byte and three big-endian 64-bit integers.
local RECORD, RECORD_SIZE, VERSION = '>BI8I8I8', 25, 1

-- call marks Redis's own errors, which are outages and not bugs.
local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error('redis refused: ' .. reply.err, 0) end
  return reply
end

local now, opCount, rulesAt, runAt = unpackFrom('>i8HI4', argument)
-- Expiry only frees space, so a key outlives its state by a grace, in ms, that
-- covers the difference between Redis's clock and the one in use.
local grace = 60000
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
  grace = 1000
end

-- lifetime returns a key's PX as text, which Redis reads faster than a number.
local function lifetime(expires)
  if expires <= now then return '1' end
  return string.format('%d', math.floor((expires - now) / 1000) + 1 + grace)
end

-- stored has each op's value as the call found it. MGET gives nothing for a key of
-- another type, and SET replaces it. written has, by key, what the call has put there since.
local stored = call('MGET', unpack(KEYS, 1, opCount))
local written = {}
-- answers is the reply in parts: the time, and then op i's answer at i + 1.
local answers = {pack('>i8', now), false}
-- windowEnds has, for an op of the shortcut, the end of a window whose key needs an expiry.
local windowEnds = {}

-- shortcut admits a Take whose policies all have a fixed window with room in it. For
-- any other it changes nothing, and returns false. The request's ops are first to last.
local function shortcut(opAt, first, last)
  for i = first, last do
    local limit, interval, periodEnd, cost = unpackFrom('>i8i8i8i8', argument, opAt)
    opAt = opAt + OP_SIZE

    local ends, used = 0, 0
    local value = written[KEYS[i]] or stored[i]
    if value then
      if #value ~= RECORD_SIZE then return false end
      local version, extra
      version, ends, used, extra = unpackFrom(RECORD, value)
      if version ~= VERSION or ends >= 2 ^ 53 or extra ~= 0 then return false end
      if periodEnd ~= 0 and ends ~= periodEnd then return false end -- it may have to be cut short
    end

    local opens = ends <= now or used == 0
    if opens then
      if interval == 0 then return false end
      ends = now + interval
      used = 0
    end
    if cost == 0 or used + cost > limit then return false end

    answers[i + 1] = pack(RECORD, VERSION, ends, used + cost, 0)
    -- Only SET gives a key its expiry. It costs more than SETRANGE, so of the open
    -- windows only a call's first gets it, in case its expiry was taken away.
    if opens or i == 1 then windowEnds[i] = ends end
  end

  for i = first, last do
    local key, record = KEYS[i], answers[i + 1]
    local reply
    if windowEnds[i] then
      reply = try('SET', key, record, 'PX', lifetime(windowEnds[i]))
    else
      reply = try('SETRANGE', key, '0', record)
    end
    if reply ~= RECORD_SIZE and reply.err then
      -- Redis refuses a script's first write or none. The long way will say why.
      if i == first then return false end
      error('redis refused: ' .. reply.err, 0)
    end
    written[key] = record
  end
  return true
end

local function buildLongWay()
--[[ script.go puts the long way here ]]
end

local longWay
local first = 1
while first <= opCount do
  local verb, opsPerRequest, requests, opsAt = unpackFrom('>BHH', argument, runAt)
  runAt = opsAt + OP_SIZE * opsPerRequest
  for _ = 1, requests do
    local last = first + opsPerRequest - 1
    if verb ~= TAKE or not shortcut(opsAt, first, last) then
      longWay = longWay or buildLongWay()
      local refusal = longWay(verb, opsAt, first, last)
      if refusal then return refusal end
    end
    first = last + 1
  end
end
return table.concat(answers)
