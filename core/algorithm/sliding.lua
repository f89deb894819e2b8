local function slide(r, w, now)
  if now >= w.time + 2 * r.interval then
    w.time, w.count, w.extra = now - now % r.interval, 0, 0
  elseif now >= w.time + r.interval then
    w.time, w.count, w.extra = w.time + r.interval, 0, w.count
  end
end

local function freeNow(r, w, now)
  local previous, fraction = mulDiv(w.extra, w.time + r.interval - max(now, w.time), r.interval)
  return r.limit - w.count - previous - min(fraction, 1)
end

local function freeAt(r, w, n)
  local ends, room, fading = w.time + r.interval, r.limit - w.count - n, w.extra
  if room < 0 then ends, room, fading = ends + r.interval, r.limit - n, w.count end
  return ends - mulDiv(room, r.interval, fading)
end

local function step(r, w, now, cost)
  slide(r, w, now)
  local free = freeNow(r, w, now)
  local allowed = cost <= free
  if allowed then w.count, free = w.count + cost, free - cost end
  local out = {allowed = allowed, write = allowed and cost > 0, stamp = w.time, expires = w.time + 2 * r.interval}
  return report(out, r, w, now, cost, free, freeAt)
end

local function adjust(r, w, now, stamp, delta)
  slide(r, w, now)
  local out = {allowed = true, stamp = w.time, expires = w.time + 2 * r.interval}
  if stamp == w.time - r.interval then
    w.extra, out.stamp, out.write = addCount(w.extra, delta), stamp, true
  elseif stamp == w.time or delta > 0 then
    w.count, out.write = addCount(w.count, delta), true
  end
  return report(out, r, w, now, 0, freeNow(r, w, now), freeAt)
end

return step, adjust
