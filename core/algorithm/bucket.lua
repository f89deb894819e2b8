-- The twin of bucket.go. b.time is the last refill, b.count the tokens missing, and
-- b.extra the progress towards the next one.

local EXCESS_IS_PLAN = 1
local EXCESS_IS_MARKED = 2

local function noteDebt(r, b)
  if r.excess ~= EXCESS_IS_MARKED then return end
  local debt = b.count - r.capacity
  if debt <= 0 then
    b.count = b.count + 1
    b.extra = b.extra + r.interval
  else
    b.time = b.time - floor(b.extra / r.limit)
    b.extra = 2 * r.interval + debt
  end
end

local function readDebt(r, b)
  local debt = 0
  if b.extra >= 2 * r.interval then
    debt = b.extra - 2 * r.interval
    b.extra = 0
  elseif b.extra >= r.interval then
    b.count = max(b.count - 1, 0)
    b.extra = b.extra - r.interval
  elseif r.excess ~= EXCESS_IS_PLAN then
    return
  end
  b.count = min(b.count, r.capacity + debt)
end

local function refill(r, b, now)
  readDebt(r, b)
  if now <= b.time then return end
  local tokens, parts = mulDiv(now - b.time, r.limit, r.interval)
  parts = parts + b.extra
  if parts >= r.interval then
    tokens = tokens + 1
    parts = parts - r.interval
  end
  b.time = now
  if tokens >= b.count then
    b.count = 0
    b.extra = 0
  else
    b.count = b.count - tokens
    b.extra = parts
  end
end

local function freeAt(r, b, n)
  local wait, parts = mulDiv(n - r.capacity + b.count, r.interval, r.limit)
  if parts > b.extra then return b.time + wait + 1 end
  return b.time + wait - floor((b.extra - parts) / r.limit)
end

local function finish(r, b, now, cost, allowed, write, stamp)
  local out = {allowed = allowed, write = write, stamp = stamp, expires = freeAt(r, b, r.capacity)}
  report(out, r, b, now, cost, r.capacity - b.count, freeAt)
  noteDebt(r, b)
  return out
end

local function step(r, b, now, cost)
  refill(r, b, now)
  local allowed = b.count + cost <= r.capacity
  if allowed then b.count = b.count + cost end
  return finish(r, b, now, cost, allowed, allowed and cost > 0, b.time)
end

local function addBackdated(r, b, stamp, used)
  local lastInstant = max(r.usedUntil - 1 - max(b.time, stamp), 0)
  local whole, parts = mulDiv(lastInstant, r.limit, r.interval)
  local lacking = whole + 1
  if b.count == 0 then b.extra = max(r.interval - parts - r.limit, 0) end
  local most = max(r.capacity, lacking, b.count)
  b.count = min(addCount(b.count, min(used, lacking)), most)
end

local function adjust(r, b, now, stamp, delta)
  refill(r, b, now)
  local refilled = mulDiv(max(b.time - stamp, 0), r.limit, r.interval)
  local chargeIsOver = refilled >= r.capacity
  local write = delta > 0 or not chargeIsOver
  if chargeIsOver then stamp = b.time end
  if r.usedUntil ~= 0 and delta > 0 then
    addBackdated(r, b, stamp, delta)
  elseif write then
    b.count = addCount(b.count, delta)
  end
  if b.count == 0 then b.extra = 0 end
  return finish(r, b, now, 0, true, write, stamp)
end

return step, adjust
