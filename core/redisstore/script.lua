-- Decides a batch of requests, each atomically. wire.go has the layout of the
-- arguments and of the reply, and script.go fills in the marked places.

local pack, unpackFrom, try, KEYS = struct.pack, struct.unpack, redis.pcall, KEYS
local TAKE, ALLOWED = 0, 1
local RULE, RULE_SIZE, RUN, OP, ANSWER = '>HBi8i8i8i8', 35, '>BHH', '>HBi8i8', '>Bi8i8i8i8'
local FIXED_WINDOW = --[[ its index among the algorithms ]]
-- A record is a version byte and three big-endian 64-bit integers.
local VERSION, RECORD, RECORD_SIZE = 1, '>BI8I8I8', 25

-- call marks Redis's own errors, which are outages and not bugs.
local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error('redis refused: ' .. reply.err, 0) end
  return reply
end

-- Expiry only frees space, so a key outlives its state by a grace, in ms, that
-- covers the difference between Redis's clock and the one in use.
local now, grace = unpackFrom('>i8', ARGV[1]), 60000
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1e6 + time[2], 1000
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored, written, answers, reply = call('MGET', unpack(KEYS)), {}, {}, {now, ''}

-- Making the functions of the long way costs more than the shortcut does, so it
-- waits until a request needs them.
local function openLongWay()
--[[ the algorithms, state.lua and decide.lua ]]
end

-- shortcut admits a request whose policies all have an open fixed window with
-- room in it, at about half the cost ("Redis" in examples/bench). For any other
-- it returns false, with nothing changed.
local function shortcut(ops, count, before)
  for i = 1, count do
    local op, key = ops[i], KEYS[before + i]
    local value = written[key] or stored[before + i]
    if not value or #value ~= RECORD_SIZE then return false end
    local version, ends, used, extra = unpackFrom(RECORD, value)
    local free = op.rule.limit - used - op.cost
    if version ~= VERSION or ends <= now or ends >= 2 ^ 53 or extra ~= 0 or free < 0 then return false end
    -- Only the long way gives a key its expiry. Looking for one that was taken
    -- away costs a quarter of a request, so the first of each call does it.
    if before == 0 and try('PTTL', key) == -1 then return false end
    op.value = pack(RECORD, VERSION, ends, used + op.cost, 0)
    answers[before + i] = pack(ANSWER, ALLOWED, free, ends - now, free < op.cost and ends - now or 0, ends)
  end
  for i = 1, count do
    local key, value = KEYS[before + i], ops[i].value
    -- Redis refuses a script's first write or none; the long way will say why.
    if try('SETRANGE', key, '0', value) ~= RECORD_SIZE then return false end
    written[key] = value
  end
  return true
end

local function readRule(i)
  local algorithm, align, limit, interval, capacity, maxLockout = unpackFrom(RULE, ARGV[1], 9 + i * RULE_SIZE)
  return {
    algorithm = algorithm, limit = limit, interval = interval, capacity = capacity, maxLockout = maxLockout,
    align = align == 0 and 'none' or align == 1 and 'clock' or 'month',
  }
end

local runs, at, before, rules, ops, longWay = ARGV[2], 1, 0, {}, {}, nil
while at <= #runs do
  local verb, count, requests
  verb, count, requests, at = unpackFrom(RUN, runs, at)
  local plain = verb == TAKE
  for i = 1, count do
    local rule, shadow, cost, stamp
    rule, shadow, cost, stamp, at = unpackFrom(OP, runs, at)
    rules[rule] = rules[rule] or readRule(rule)
    local op = ops[i] or {rule = false, shadow = 0, cost = 0, stamp = 0, value = false}
    ops[i], op.rule, op.shadow, op.cost, op.stamp = op, rules[rule], shadow, cost, stamp
    plain = plain and cost > 0 and op.rule.algorithm == FIXED_WINDOW
  end
  for _ = 1, requests do
    if not (plain and shortcut(ops, count, before)) then
      longWay = longWay or openLongWay()
      local refusal = longWay(verb, ops, count, before)
      if refusal then return refusal end
    end
    before = before + count
  end
end
reply[2] = table.concat(answers)
return reply
