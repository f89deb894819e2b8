-- The twin of fixed.go. w.time is the window's end, and w.count the units used.

local MAX_SKEW = 3e8

local function nextEnd(r, now)
  for _, time in ipairs(r.ends) do
    if time > now then return time end
  end
  return now + r.interval
end

-- followEnds cuts an open window short if the ends have changed, and reports
-- whether it did. A window that a clock ahead of ours has opened stays.
local function followEnds(r, w, now)
  local openedAhead = w.time >= r.ends[3] and r.ends[2] - now <= MAX_SKEW
  if w.time == r.ends[2] or openedAhead then return false end
  local before = w.time
  w.time = min(w.time, nextEnd(r, now))
  return w.time < before
end

-- open starts an empty window, unless one is in use. It reports whether it cut that short.
local function open(r, w, now)
  if now < w.time and w.count > 0 then
    return r.align == 'other' and followEnds(r, w, now)
  end
  w.count = 0
  w.extra = 0
  if r.ends then
    w.time = nextEnd(r, now)
  elseif r.align == 'clock' then
    w.time = now - now % r.interval + r.interval
  else
    w.time = now + r.interval
  end
  return false
end

local function finish(r, w, now, cost, allowed, write)
  local expires = w.count > 0 and w.time or 0
  local out = {allowed = allowed, write = write, stamp = w.time, expires = expires}
  return report(out, r, w, now, cost, r.limit - w.count, windowEnd)
end

local function step(r, w, now, cost)
  local cutShort = open(r, w, now)
  local allowed = r.soft or w.count + cost <= r.limit
  if allowed then w.count = addCount(w.count, cost) end
  local write = cost > 0 and (allowed or cutShort)
  return finish(r, w, now, cost, allowed, write)
end

local function adjust(r, w, now, stamp, delta)
  open(r, w, now)
  local startsWithARequest = r.align == 'none'
  local backdated = r.usedUntil > now
  if backdated and w.count == 0 then
    w.time = r.usedUntil
  elseif backdated and startsWithARequest and r.usedUntil < w.time and usedBefore(r, w.time - r.interval) then
    local dropped = finish(r, w, now, 0, true, false)
    dropped.stamp = stamp
    return dropped
  elseif backdated and startsWithARequest then
    w.time = min(w.time, r.usedUntil)
  end
  local sameWindow = stamp == w.time or startsWithARequest and stamp > w.time
  local write = delta > 0 or sameWindow
  if write then w.count = addCount(w.count, delta) end
  local out = finish(r, w, now, 0, true, write)
  if sameWindow then out.stamp = stamp end
  return out
end

return step, adjust
