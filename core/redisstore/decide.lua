-- The long way, part 3 of 3: deciding one request, as store.Compute does. All of it
-- is computed before anything is written, since a script that fails is not rolled back.

-- The verbs. A fifth, wire.go's refuse, is a Take that must not charge.
local TAKE, PEEK, ADJUST, RESET = 0, 1, 2, 3
-- The forms of an answer.
local REJECTED, ALLOWED, PENALISED, FAILED = 2, 3, 4, 5
local ANSWER = '>Bi8i8i8i8i8i8i8i8i8i8i8'
local NO_RECORD = {time = 0, count = 0, extra = 0}

-- load gives an op its counter's state, fresh from Redis.
local function load(op)
  if op.rule.keepsLog then
    op.list = openList(op.key)
    op.state = viewOf(op.list)
  else
    op.state = decode(written[op.key] or op.value) or {time = 0, count = 0, extra = 0}
  end
  return op.state
end

-- deltaOf returns an Adjust's delta, which for backdated use that is over is zero.
local function deltaOf(op)
  if op.rule.usedUntil ~= 0 and now >= op.rule.usedUntil then return 0 end
  return op.cost
end

local function outcomeOf(verb, op)
  local rule = op.rule
  if not rule.step then
    rule.keepsLog, rule.step, rule.adjust = algorithms(rule.algorithm)
  end
  if verb == RESET then return {write = true, expires = 0} end
  if verb == ADJUST then return rule.adjust(rule, load(op), now, op.stamp, deltaOf(op)) end
  return rule.step(rule, load(op), now, op.cost)
end

local function formOf(out)
  if out.allowed then return ALLOWED end
  if out.write then return PENALISED end
  return REJECTED
end

-- withdraw returns an outcome that writes nothing, and reports the counter as it stands.
local function withdraw(op)
  local out = op.rule.step(op.rule, load(op), now, 0)
  out.write = false
  if not op.out.allowed then out.wait = out.reset end
  return out
end

local function packAnswer(form, out, record)
  return pack(ANSWER, form, out.remaining or 0, out.reset or 0, out.wait or 0, out.stamp or 0,
    out.expires or 0, record.time, record.count, record.extra, out.debt or 0, out.own or 0, out.lapsed or 0)
end

-- compute sets each op's outcome and answer. It writes nothing.
local function compute(verb, ops, first)
  local commit = verb == TAKE or verb == ADJUST
  for n = 1, #ops do
    local op = ops[n]
    op.key = KEYS[first + n - 1]
    op.value = values[first + n - 1]
    op.out = outcomeOf(verb, op)
    if verb == TAKE and not op.out.allowed and not op.shadow then commit = false end
  end

  for n = 1, #ops do
    local op = ops[n]
    local form = formOf(op.out)
    -- A penalty stands when its stage fails; a charge does not.
    if not commit and op.out.write and (op.out.allowed or verb == PEEK) then
      op.out = withdraw(op)
    end
    local hasRecord = verb ~= RESET and not op.rule.keepsLog
    op.answer = packAnswer(form, op.out, hasRecord and op.state or NO_RECORD)
  end
end

local function save(op)
  local expires = op.out.expires
  if expires <= now then
    call('DEL', op.key)
    written[op.key] = ''
  elseif op.rule.keepsLog then
    saveList(op.list, lifetime(expires))
  else
    local value = encode(op.state)
    call('SET', op.key, value, 'PX', lifetime(expires))
    written[op.key] = value
  end
end

-- A key that rejects is not written, so one that has lost its expiry would stay for good.
local function restoreExpiry(op)
  if call('PTTL', op.key) == -1 then
    call('PEXPIRE', op.key, lifetime(op.out.expires or now + op.rule.interval))
  end
end

local function decide(verb, ops, first)
  compute(verb, ops, first)
  for n = 1, #ops do
    local op = ops[n]
    if op.out.write then
      save(op)
    elseif not op.out.allowed and verb ~= PEEK then
      restoreExpiry(op)
    end
  end
end

-- deletesForeignValue reports whether a failure was a value that we did not write,
-- and that value is now gone.
local function deletesForeignValue(failure)
  return type(failure) == 'table' and failure.foreign and try('DEL', failure.foreign) == 1
end

local function messageOf(failure)
  if type(failure) ~= 'table' then return tostring(failure) end
  return failure.err or REFUSED .. 'a foreign value cannot be deleted'
end

-- answer makes a failure the answer to its own request, so that the rest of the batch goes
-- on. It returns a reply only if the whole call has to fail.
local function answer(verb, opsAt, first, count)
  local ops = readOps(opsAt, count)
  local ok, failure = pcall(decide, verb, ops, first)
  while not ok and deletesForeignValue(failure) do
    ok, failure = pcall(decide, verb, ops, first)
  end
  if ok then
    for n = 1, count do values[first + n - 1] = ops[n].answer end
    return nil
  end

  local message = messageOf(failure)
  -- Only an error of the whole call makes go-redis leave a demoted primary.
  if string.find(message, '^' .. REFUSED .. '.*READONLY') then
    return redis.error_reply('READONLY this server is a read-only replica; point the store at the primary')
  end
  message = string.sub(message, 1, 500)
  for n = 1, count do
    values[first + n - 1] = pack('>BH', FAILED, #message) .. message
  end
end

for _, request in ipairs(others) do
  local refusal = answer(request.verb, request.opsAt, request.first, request.count)
  if refusal then return refusal end
end
return pack('>i8', now) .. table.concat(values)
