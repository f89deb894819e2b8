-- Decides a batch of requests, each atomically and as store.Compute does. In
-- front of this file stand state.lua and the table "algorithms". wire.go has the
-- layout of the arguments and of the reply.

local TAKE, PEEK, ADJUST, RESET = 0, 1, 2, 3 -- and 4, wire.go's refuse
local RULE, RULE_SIZE, REQUEST, OP, ANSWER = '>HBi8i8i8i8', 35, '>BH', '>HBi8i8', '>Bi8i8i8i8'
local ALLOWED, PENALISES = 1, 2

-- Expiry only frees space, so a key outlives its state by a grace, in ms, that
-- covers the difference between Redis's clock and the one in use.
local now, grace = unpackFrom('>i8', ARGV[1]), 60000
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1e6 + time[2], 1000
end

local rules = {}
local function readRule(i)
  local algorithm, align, limit, interval, capacity, maxLockout = unpackFrom(RULE, ARGV[1], 9 + i * RULE_SIZE)
  local keepsLog, step, adjust = algorithms(algorithm)
  rules[i] = {
    limit = limit, interval = interval, capacity = capacity, maxLockout = maxLockout,
    align = align == 0 and 'none' or align == 1 and 'clock' or 'month',
    keepsLog = keepsLog, step = step, adjust = adjust,
  }
  return rules[i]
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored, written = call('MGET', unpack(KEYS)), {}

local function load(op)
  if op.rule.keepsLog then
    op.state, op.saveLog = openLog(op.key)
  else
    op.state = decode(written[op.key] or op.stored) or {time = 0, count = 0, extra = 0}
  end
  return op.state
end

local function lifetime(out)
  return math.ceil((out.expires - now) / 1000) + grace
end

-- compute sets each op's outcome and answer. It writes nothing.
local function compute(verb, ops, count, answers, before)
  local commit = verb == TAKE or verb == ADJUST
  for i = 1, count do
    local op = ops[i]
    op.rule = rules[op.ruleIndex] or readRule(op.ruleIndex)
    if verb == RESET then
      op.out = {write = true, expires = 0}
    elseif verb == ADJUST then
      op.out = op.rule.adjust(op.rule, load(op), now, op.stamp, op.cost)
    else
      op.out = op.rule.step(op.rule, load(op), now, op.cost)
      commit = commit and (op.out.allowed or op.shadow == 1)
    end
  end
  for i = 1, count do
    local op = ops[i]
    local out = op.out
    local flags = out.allowed and ALLOWED or out.write and PENALISES or 0
    if not commit and out.write and (out.allowed or verb == PEEK) then
      out = op.rule.step(op.rule, load(op), now, 0)
      if flags ~= ALLOWED then out.wait = out.reset end
      op.out, out.write = out, false
    end
    op.value = out.write and out.expires > now and (op.rule.keepsLog or encode(op.state))
    answers[before + i] = pack(ANSWER, flags, out.remaining or 0, out.reset or 0, out.wait or 0, out.stamp or 0)
  end
end

local function decide(verb, ops, count, answers, before)
  compute(verb, ops, count, answers, before)
  for i = 1, count do
    local op = ops[i]
    if op.value == true then
      op.saveLog(lifetime(op.out))
    elseif op.value then
      call('SET', op.key, op.value, 'PX', lifetime(op.out))
      written[op.key] = op.value
    elseif op.out.write then
      call('DEL', op.key)
      written[op.key] = ''
    elseif not op.out.allowed and verb ~= PEEK and call('PTTL', op.key) == -1 then
      call('PEXPIRE', op.key, math.max(lifetime(op.out), 1))
    end
  end
end

local requests, at, before = ARGV[2], 1, 0
local reply, answers, ops = {now, ''}, {}, {}
while at <= #requests do
  local verb, count
  verb, count, at = unpackFrom(REQUEST, requests, at)
  for i = 1, count do
    local op = ops[i] or {}
    op.ruleIndex, op.shadow, op.cost, op.stamp, at = unpackFrom(OP, requests, at)
    ops[i], op.key, op.stored = op, KEYS[before + i], stored[before + i]
  end

  local ok, failure = pcall(decide, verb, ops, count, answers, before)
  while not ok and type(failure) == 'table' and failure.foreign and redis.pcall('DEL', failure.foreign) == 1 do
    ok, failure = pcall(decide, verb, ops, count, answers, before)
  end
  if not ok then
    failure = type(failure) == 'table' and (failure.err or 'redis refused: a foreign value cannot be deleted') or tostring(failure)
    -- Only an error of the whole call makes go-redis leave a demoted primary.
    if string.find(failure, '^redis refused: .*READONLY') then
      return redis.error_reply('READONLY this server is a read-only replica; point the store at the primary')
    end
    for i = 1, count do answers[before + i] = pack(ANSWER, 0, 0, 0, 0, 0) end
    reply[#reply + 1], reply[#reply + 2] = before, failure
  end
  before = before + count
end
reply[2] = table.concat(answers)
return reply
