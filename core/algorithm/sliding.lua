-- The twin of sliding.go. w.time is the current window's start, w.count its use,
-- and w.extra the previous window's use.

local function slide(r, w, now)
  if now >= w.time + 2 * r.interval then
    w.time = now - now % r.interval
    w.extra = 0
    w.count = 0
  elseif now >= w.time + r.interval then
    w.time = w.time + r.interval
    w.extra = w.count
    w.count = 0
  end
end

local function freeNow(r, w, now)
  local previous, fraction = mulDiv(w.extra, w.time + r.interval - max(now, w.time), r.interval)
  return r.limit - w.count - previous - min(fraction, 1)
end

local function freeAt(r, w, n)
  local ends = w.time + r.interval
  local room = r.limit - w.count - n
  local fading = w.extra
  if room < 0 then -- not in this window: the current one has to fade too
    ends = ends + r.interval
    room = r.limit - n
    fading = w.count
  end
  return ends - mulDiv(room, r.interval, fading)
end

local function step(r, w, now, cost)
  slide(r, w, now)
  local free = freeNow(r, w, now)
  local allowed = r.soft or cost <= free
  local write = allowed and cost > 0
  if write then
    local counted = addCount(w.count, cost)
    free = free - (counted - w.count)
    w.count = counted
  end
  local out = {allowed = allowed, write = write, stamp = w.time, expires = w.time + 2 * r.interval}
  return report(out, r, w, now, cost, free, freeAt)
end

local function adjust(r, w, now, stamp, delta)
  slide(r, w, now)
  local out = {allowed = true, stamp = w.time, expires = w.time + 2 * r.interval}
  if stamp == w.time - r.interval then -- the charge is in the previous window by now
    w.extra = addCount(w.extra, delta)
    out.stamp = stamp
    out.write = true
  elseif stamp == w.time or delta > 0 then
    w.count = addCount(w.count, delta)
    out.write = true
  end
  return report(out, r, w, now, 0, freeNow(r, w, now), freeAt)
end

return step, adjust
