-- The long way, part 1 of 3: reading rules, ops and records, as wire.go writes them.

local ALIGNMENTS = {'none', 'clock', 'month', 'other'}
local SHORTCUT_TERMS_SIZE = 24

local function call(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then error(REFUSED .. reply.err, 0) end
  return reply
end

-- readRule returns the rule at a place in the argument, and the place after it.
local function readRule(at)
  local algorithm, align, excess, soft, limit, interval, capacity, maxLockout, holder, usedUntil, usedAt, after =
    unpackFrom('>HBBBi8i8i8i8i8i8i8', argument, at)
  local rule = {
    algorithm = algorithm, align = ALIGNMENTS[align + 1], excess = excess, soft = soft == 1,
    limit = limit, interval = interval, capacity = capacity, maxLockout = maxLockout, holder = holder,
    usedUntil = usedUntil, usedAt = usedAt,
  }
  if rule.align == 'month' or rule.align == 'other' then
    rule.ends = {unpackFrom('>i8i8i8', argument, after)}
    after = table.remove(rule.ends)
  end
  return rule, after
end

local rules = {}
while rulesAt <= #argument do
  rules[#rules + 1], rulesAt = readRule(rulesAt)
end

-- The requests of a run have the same ops, so those are read once.
local runOps, runOpsAt = {}, nil

-- readOps returns the ops of the run that has them at this place in the argument.
local function readOps(at, count)
  if at == runOpsAt then return runOps end
  runOps = {}
  runOpsAt = at
  for i = 1, count do
    local cost, stamp, rule, shadow = unpackFrom('>i8i8HB', argument, at + SHORTCUT_TERMS_SIZE)
    runOps[i] = {cost = cost, stamp = stamp, rule = rules[rule + 1], shadow = shadow == 1}
    at = at + OP_SIZE
  end
  return runOps
end

local function encode(record)
  return pack(RECORD, VERSION, record.time, record.count, record.extra)
end

-- decode returns nil for a value that we did not write.
local function decode(value)
  if not value or #value ~= RECORD_SIZE then return nil end
  local version, time, count, extra = unpackFrom(RECORD, value)
  if version ~= VERSION or time >= 2 ^ 53 or count >= 2 ^ 53 or extra >= 2 ^ 53 then return nil end
  return {time = time, count = count, extra = extra}
end
