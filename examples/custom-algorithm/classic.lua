local function open(w, now)
  if now >= w.time then w.time, w.count, w.extra = now, 0, now end
end

local function answer(r, w, now, cost, allowed, write)
  return {
    allowed = allowed, write = write, stamp = w.extra, expires = w.time,
    remaining = math.max(r.limit - w.count, 0),
    reset = w.count > 0 and w.time - now or 0,
    wait = w.count + cost > r.limit and w.time - now or 0,
  }
end

local function step(r, w, now, cost)
  open(w, now)
  local allowed = w.count + cost <= r.limit
  if allowed then w.count = w.count + cost end
  if cost > 0 then w.time = math.max(w.time, now + r.interval) end
  return answer(r, w, now, cost, allowed, cost > 0)
end

local function adjust(r, w, now, stamp, delta)
  open(w, now)
  local write = delta > 0 or w.extra == stamp
  if write then w.count = math.min(math.max(w.count + delta, 0), 1e15) end
  if delta > 0 then w.time = math.max(w.time, now + r.interval) end
  return answer(r, w, now, 0, true, write)
end

return step, adjust
