-- Decides a batch of requests, each atomically. wire.go has the layout of the
-- argument, and reply.go that of the reply.
--
-- A request goes one of two ways. The shortcut, in this file, admits a Take whose policies
-- all have a fixed window with room in it. All others then go the long way, which runs the
-- algorithms' own steps. A batch's requests are concurrent, so any order among them is right.
--
-- A script builds its functions anew at every call, and each variable that one captures is
-- an allocation. So the shortcut is straight code, and the long way comes after its
-- return. That takes a quarter off a small call ("Redis" in examples/bench).

local pack, unpackFrom, try = struct.pack, struct.unpack, redis.pcall
local unpack = table.unpack or unpack -- Lua 5.4 has the first, and 5.1 the second
local KEYS, argument = KEYS, ARGV[1]
if argument == '' then return '' end -- its requests have stopped waiting

local OP_SIZE = 43
local SHORTCUT = 1
-- A record is a version byte and three big-endian 64-bit integers.
local RECORD, RECORD_SIZE, VERSION = '>BI8I8I8', 25, 1
-- REFUSED marks Redis's own errors, which are outages and not bugs.
local REFUSED = 'redis refused: '

local now, opCount, rulesAt, runAt = unpackFrom('>i8HI4', argument)
-- Expiry only frees space, so a key outlives its state by a grace, in ms, that
-- covers the difference between Redis's clock and the one in use.
local grace = 60000
if now == 0 then
  local time = try('TIME')
  if time.err then error(REFUSED .. time.err, 0) end
  now = time[1] * 1e6 + time[2]
  grace = 1000
end

-- lifetime returns a key's PX as text, which Redis reads faster than a number.
local function lifetime(expires)
  if expires <= now then return '1' end
  return string.format('%d', math.floor((expires - now) / 1000) + 1 + grace)
end

-- values has each op's value as the call found it, and in the end its answer. MGET gives
-- nothing for a key of another type, and SET replaces it.
local values = try('MGET', unpack(KEYS, 1, opCount))
if values.err then error(REFUSED .. values.err, 0) end
-- written has, by key, what the call has stored since.
local written = {}
-- others lists the requests for the long way, or is nil.
local others

local first = 1
while first <= opCount do
  -- The requests of a run have the same terms, so those are read once.
  local verb, way, opsPerRequest, requests, opsAt = unpackFrom('>BBHH', argument, runAt)
  runAt = opsAt + OP_SIZE * opsPerRequest
  local ops = {}
  for n = 1, way == SHORTCUT and opsPerRequest or 0 do
    local limit, interval, periodEnd, cost = unpackFrom('>i8i8i8i8', argument, opsAt + OP_SIZE * (n - 1))
    ops[n] = {limit = limit, interval = interval, periodEnd = periodEnd, cost = cost, opens = false, record = false}
  end

  for _ = 1, requests do
    -- Work out each op's next record, up to the first that only the long way can.
    local ready = 0
    for n = 1, #ops do
      local op, i = ops[n], first + n - 1
      local value = written[KEYS[i]] or values[i]
      local version, ends, used, extra = VERSION, 0, 0, 0
      if value then
        if #value ~= RECORD_SIZE then break end
        version, ends, used, extra = unpackFrom(RECORD, value)
        if version ~= VERSION or ends >= 2 ^ 53 or extra ~= 0 then break end
        if op.periodEnd ~= 0 and ends ~= op.periodEnd then break end -- it may have to be cut short
      end
      op.opens = ends <= now or used == 0
      if op.opens then
        if op.interval == 0 then break end
        ends = now + op.interval
        used = 0
      end
      if used + op.cost > op.limit then break end
      op.record = pack(RECORD, VERSION, ends, used + op.cost, 0)
      ready = n
    end

    -- Write them, if all are ready.
    local saved = 0
    while ready == opsPerRequest and saved < ready do
      local op, i = ops[saved + 1], first + saved
      local reply
      if op.opens then
        reply = try('SET', KEYS[i], op.record, 'PX', lifetime(now + op.interval))
      else
        reply = try('SETRANGE', KEYS[i], '0', op.record) -- it keeps the expiry, and costs less
      end
      if reply ~= RECORD_SIZE and reply.err then
        -- Redis refuses a script's first write or none. The long way will say why.
        if saved == 0 then break end
        error(REFUSED .. reply.err, 0)
      end
      written[KEYS[i]] = op.record
      values[i] = op.record
      saved = saved + 1
    end

    if saved == 0 then
      others = others or {}
      others[#others + 1] = {verb = verb, opsAt = opsAt, first = first, count = opsPerRequest}
    end
    first = first + opsPerRequest
  end
end
if not others then return pack('>i8', now) .. table.concat(values) end

