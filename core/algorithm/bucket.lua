-- mark and unmark are those of bucket.go.
local IS_PLAN, IS_MARKED = 1, 2

local function mark(r, b)
  local debt = b.count - r.capacity
  if r.excess ~= IS_MARKED then
    return
  elseif debt <= 0 then
    b.count, b.extra = b.count + 1, b.extra + r.interval
  else
    b.time, b.extra = b.time - floor(b.extra / r.limit), 2 * r.interval + debt
  end
end

local function unmark(r, b)
  local debt = 0
  if b.extra >= 2 * r.interval then
    debt, b.extra = b.extra - 2 * r.interval, 0
  elseif b.extra >= r.interval then
    b.count, b.extra = max(b.count - 1, 0), b.extra - r.interval
  elseif r.excess ~= IS_PLAN then
    return
  end
  b.count = min(b.count, r.capacity + debt)
end

local function refill(r, b, now)
  unmark(r, b)
  if now <= b.time then return end
  local tokens, parts = mulDiv(now - b.time, r.limit, r.interval)
  parts = parts + b.extra
  if parts >= r.interval then tokens, parts = tokens + 1, parts - r.interval end
  if tokens >= b.count then tokens, parts = b.count, 0 end
  b.time, b.count, b.extra = now, b.count - tokens, parts
end

local function freeAt(r, b, n)
  local wait, parts = mulDiv(n - r.capacity + b.count, r.interval, r.limit)
  if parts > b.extra then return b.time + wait + 1 end
  return b.time + wait - floor((b.extra - parts) / r.limit)
end

local function finish(r, b, now, cost, allowed, write, stamp)
  local out = {allowed = allowed, write = write, stamp = stamp, expires = freeAt(r, b, r.capacity)}
  report(out, r, b, now, cost, r.capacity - b.count, freeAt)
  mark(r, b)
  return out
end

local function step(r, b, now, cost)
  refill(r, b, now)
  local allowed = b.count + cost <= r.capacity
  if allowed then b.count = b.count + cost end
  return finish(r, b, now, cost, allowed, allowed and cost > 0, b.time)
end

local function adjust(r, b, now, stamp, delta)
  refill(r, b, now)
  local write = true
  if mulDiv(max(b.time - stamp, 0), r.limit, r.interval) >= r.capacity then
    write, stamp = delta > 0, b.time
  end
  if write then
    b.count = addCount(b.count, delta)
    if b.count == 0 then b.extra = 0 end
  end
  return finish(r, b, now, 0, true, write, stamp)
end

return step, adjust
