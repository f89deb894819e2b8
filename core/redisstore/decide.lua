-- Decides one request, atomically and as store.Compute does.

local PEEK, ADJUST, RESET = 1, 2, 3 -- and 4, wire.go's refuse
local REJECTED, ALLOWED, PENALISED, FAILED = 2, 3, 4, 5
local ANSWER, NO_RECORD = '>Bi8i8i8i8i8i8i8i8i8', {time = 0, count = 0, extra = 0}

local function load(op)
  if op.rule.keepsLog then
    op.state, op.saveLog = openLog(op.key)
  else
    op.state = decode(written[op.key] or op.stored) or {time = 0, count = 0, extra = 0}
  end
  return op.state
end

-- compute sets each op's outcome and answer. It writes nothing.
local function compute(verb, ops, count, before)
  local commit = verb == TAKE or verb == ADJUST
  for i = 1, count do
    local op = ops[i]
    local rule = op.rule
    op.key, op.stored = KEYS[before + i], stored[before + i]
    if not rule.step then rule.keepsLog, rule.step, rule.adjust = algorithms(rule.algorithm) end
    if verb == RESET then
      op.out = {write = true, expires = 0}
    elseif verb == ADJUST then
      op.out = rule.adjust(rule, load(op), now, op.stamp, op.cost)
    else
      op.out = rule.step(rule, load(op), now, op.cost)
      commit = commit and (op.out.allowed or op.shadow == 1)
    end
  end
  for i = 1, count do
    local op = ops[i]
    local out = op.out
    local form = out.allowed and ALLOWED or out.write and PENALISED or REJECTED
    if not commit and out.write and (out.allowed or verb == PEEK) then
      out = op.rule.step(op.rule, load(op), now, 0)
      if form ~= ALLOWED then out.wait = out.reset end
      op.out, out.write = out, false
    end
    op.value = out.write and out.expires > now and (op.rule.keepsLog or encode(op.state))
    local record = (verb == RESET or op.rule.keepsLog) and NO_RECORD or op.state
    answers[before + i + 1] = pack(ANSWER, form, out.remaining or 0, out.reset or 0, out.wait or 0, out.stamp or 0, out.expires or 0, record.time, record.count, record.extra, out.debt or 0)
  end
end

local function decide(verb, ops, count, before)
  compute(verb, ops, count, before)
  for i = 1, count do
    local op = ops[i]
    if op.value == true then
      op.saveLog(lifetime(op.out.expires))
    elseif op.value then
      call('SET', op.key, op.value, 'PX', lifetime(op.out.expires))
      written[op.key] = op.value
    elseif op.out.write then
      call('DEL', op.key)
      written[op.key] = ''
    elseif not op.out.allowed and verb ~= PEEK and call('PTTL', op.key) == -1 then
      call('PEXPIRE', op.key, lifetime(op.out.expires or now + op.rule.interval))
    end
  end
end

-- The long way returns a reply only if the whole call has to fail.
return function(verb, opsAt, count, before)
  local ops = readOps(opsAt, count)
  local ok, failure = pcall(decide, verb, ops, count, before)
  while not ok and type(failure) == 'table' and failure.foreign and redis.pcall('DEL', failure.foreign) == 1 do
    ok, failure = pcall(decide, verb, ops, count, before)
  end
  if ok then return nil end
  failure = type(failure) == 'table' and (failure.err or 'redis refused: a foreign value cannot be deleted') or tostring(failure)
  -- Only an error of the whole call makes go-redis leave a demoted primary.
  if string.find(failure, '^redis refused: .*READONLY') then
    return redis.error_reply('READONLY this server is a read-only replica; point the store at the primary')
  end
  failure = string.sub(failure, 1, 500)
  for i = 1, count do answers[before + i + 1] = pack('>BH', FAILED, #failure) .. failure end
end
