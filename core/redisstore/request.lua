-- The long way starts here: this file, state.lua and decide.lua are the body of a
-- function that script.lua calls when a request first needs it.

local TAKE = 0
-- A record is a version byte and three big-endian 64-bit integers.
local VERSION, RECORD, RECORD_SIZE = 1, '>BI8I8I8', 25
written = written or {}

-- call marks Redis's own errors, which are outages and not bugs.
local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error('redis refused: ' .. reply.err, 0) end
  return reply
end

local function lifetime(expires)
  return string.format('%d', expires > now and (expires - now) / 1000 + 1 + grace or 1)
end

local rules = {}
while rulesAt <= #argument do
  local rule, align = {algorithm = 0, align = '', excess = 0, limit = 0, interval = 0, capacity = 0, maxLockout = 0}
  rule.algorithm, align, rule.excess, rule.limit, rule.interval, rule.capacity, rule.maxLockout, rulesAt = unpackFrom('>HBBi8i8i8i8', argument, rulesAt)
  rules[#rules + 1], rule.align = rule, align == 0 and 'none' or align == 1 and 'clock' or align == 2 and 'month' or 'other'
  if align >= 2 then
    rule.ends = {unpackFrom('>i8i8i8', argument, rulesAt)}
    rulesAt = table.remove(rule.ends)
  end
end

local ops, opsFrom = {}, nil
-- readOps returns the ops of the run that has them at this place in the argument.
local function readOps(from, count)
  for i = 1, from ~= opsFrom and count or 0 do
    local op, rule = ops[i] or {}
    op.cost, op.stamp, rule, op.shadow = unpackFrom('>i8i8HB', argument, from + 43 * (i - 1) + 24)
    ops[i], op.rule = op, rules[rule + 1]
  end
  opsFrom = from
  return ops
end
