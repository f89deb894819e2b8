local function open(r, w, now)
  if now >= w.time or w.count == 0 then w.time, w.count, w.extra = now + r.interval, 0, now end
end

local function finish(r, w, now, cost, allowed, write)
  local out = {allowed = allowed, write = write, stamp = w.extra, expires = w.count > 0 and w.time or 0}
  return report(out, r, w, now, cost, r.limit - w.count, windowEnd)
end

local function step(r, w, now, cost)
  open(r, w, now)
  local allowed = w.count + cost <= r.limit
  if allowed then
    w.count = w.count + cost
  elseif cost > 0 then
    w.time = max(w.time, min(now + r.interval, w.extra + r.maxLockout))
  end
  return finish(r, w, now, cost, allowed, cost > 0)
end

local function adjust(r, w, now, stamp, delta)
  open(r, w, now)
  local write = delta > 0 or w.extra == stamp
  if write then w.count = addCount(w.count, delta) end
  return finish(r, w, now, 0, true, write)
end

return step, adjust
