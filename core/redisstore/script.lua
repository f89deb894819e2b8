-- Decides a batch of requests, each atomically. wire.go has the layout of the
-- argument and of the reply, and script.go fills in the marked places.

local pack, unpackFrom, try, KEYS, argument = struct.pack, struct.unpack, redis.pcall, KEYS, ARGV[1]
if argument == '' then return '' end -- its requests have stopped waiting
local TAKE = 0
local HEAD, RULE, ENDS, RUN, OP = '>i8HH', '>HBBi8i8i8i8', '>i8i8i8', '>BHH', '>HBi8i8'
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
local grace, now, opCount, ruleCount, at = 60000, unpackFrom(HEAD, argument)
if now == 0 then
  local time = call('TIME')
  now, grace = time[1] * 1e6 + time[2], 1000
end

-- lifetime is text, which Redis would take longer to make of a number.
local function lifetime(expires)
  return string.format('%d', expires > now and (expires - now) / 1000 + 1 + grace or 1)
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored, written, answers = call('MGET', unpack(KEYS, 1, opCount)), {}, {pack('>i8', now)}

-- Making the functions of the long way costs more than the shortcut does, so it
-- waits until a request needs them.
local function openLongWay()
--[[ the algorithms, state.lua and decide.lua ]]
end

-- shortcut admits a request whose policies all have a fixed window with room in
-- it, at about half the cost ("Redis" in examples/bench). For any other it
-- returns false, with nothing changed.
local function shortcut(ops, count, before)
  for i = 1, count do
    local op, value = ops[i], written[KEYS[before + i]] or stored[before + i]
    local version, ends, used, extra = VERSION, 0, 0, 0
    if value then
      if #value ~= RECORD_SIZE then return false end
      version, ends, used, extra = unpackFrom(RECORD, value)
    end
    -- A window whose end is not the rule's next may have to be cut short.
    if version ~= VERSION or ends >= 2 ^ 53 or extra ~= 0 or op.rule.ends and ends ~= op.rule.ends[2] then return false end
    -- Only SET gives a key its expiry. It costs more than SETRANGE, so of the open
    -- windows only a call's first gets it, in case its expiry was taken away.
    op.expires = before + i == 1 and ends
    if ends <= now or used == 0 then
      if op.rule.align ~= 'none' then return false end
      ends, used = now + op.rule.interval, 0
      op.expires = ends
    end
    if used + op.cost > op.rule.limit then return false end
    op.value = pack(RECORD, VERSION, ends, used + op.cost, 0)
  end
  for i = 1, count do
    -- Redis refuses a script's first write or none; the long way will say why.
    local op, key, write = ops[i], KEYS[before + i], i == 1 and try or call
    if op.expires then
      if write('SET', key, op.value, 'PX', lifetime(op.expires)).err then return false end
    elseif write('SETRANGE', key, '0', op.value) ~= RECORD_SIZE then
      return false
    end
    written[key], answers[before + i + 1] = op.value, op.value
  end
  return true
end

local before, rules, ops, longWay = 0, {}, {}, nil
for i = 1, ruleCount do
  local rule, align = {algorithm = 0, align = '', excess = 0, limit = 0, interval = 0, capacity = 0, maxLockout = 0}
  rule.algorithm, align, rule.excess, rule.limit, rule.interval, rule.capacity, rule.maxLockout, at = unpackFrom(RULE, argument, at)
  rules[i], rule.align = rule, align == 0 and 'none' or align == 1 and 'clock' or align == 2 and 'month' or 'other'
  if align >= 2 then
    rule.ends = {unpackFrom(ENDS, argument, at)}
    at = table.remove(rule.ends)
  end
end
while before < opCount do
  local verb, count, requests
  verb, count, requests, at = unpackFrom(RUN, argument, at)
  local plain = verb == TAKE
  for i = 1, count do
    local op, rule = ops[i] or {rule = false, shadow = 0, cost = 0, stamp = 0, value = false, expires = false}
    rule, op.shadow, op.cost, op.stamp, at = unpackFrom(OP, argument, at)
    ops[i], op.rule = op, rules[rule + 1]
    plain = plain and op.cost > 0 and op.rule.algorithm == FIXED_WINDOW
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
return table.concat(answers)
