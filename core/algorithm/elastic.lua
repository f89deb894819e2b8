-- The twin of elastic.go. w.time is the window's end, w.count the units used, and
-- w.extra the window's start.

-- open starts an empty window, unless one is in use.
local function open(r, w, now)
  if now < w.time and w.count > 0 then return end
  w.time = now + r.interval
  w.count = 0
  w.extra = now
end

local function finish(r, w, now, cost, allowed, write)
  local expires = w.count > 0 and w.time or 0
  local out = {allowed = allowed, write = write, stamp = w.extra, expires = expires}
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
  local stretched = w.time > w.extra + r.interval
  local backdated = r.usedUntil > now
  if backdated and w.count > 0 and stamp < w.extra and usedBefore(r, w.extra) then
    local dropped = finish(r, w, now, 0, true, false)
    dropped.stamp = stamp
    return dropped
  elseif backdated and (w.count == 0 or stamp < w.extra and not stretched) then
    w.time = r.usedUntil
    w.extra = stamp
  end
  local write = delta > 0 or stamp >= w.extra
  if write then w.count = addCount(w.count, delta) end
  local out = finish(r, w, now, 0, true, write)
  out.stamp = max(stamp, w.extra)
  return out
end

return step, adjust
