-- classic.go again, function by function, for Redis.

local function open(w, now)
  if now >= w.time then
    w.time = now
    w.count = 0
    w.extra = now
  end
end

local function answer(r, w, now, cost, allowed, write)
  local out = {
    allowed = allowed,
    write = write,
    remaining = math.max(r.limit - w.count, 0),
    reset = 0,
    wait = 0,
    stamp = w.extra,
    expires = w.time,
  }
  if w.count > 0 then
    out.reset = w.time - now
  end
  if w.count + cost > r.limit then
    out.wait = w.time - now
  end
  return out
end

local function step(r, w, now, cost)
  open(w, now)
  local allowed = w.count + cost <= r.limit
  if allowed then
    w.count = w.count + cost
  end
  if cost > 0 then
    w.time = math.max(w.time, now + r.interval)
  end
  return answer(r, w, now, cost, allowed, cost > 0)
end

local function adjust(r, w, now, stamp, delta)
  open(w, now)
  local write = delta > 0 or w.extra == stamp
  if write then
    w.count = math.min(math.max(w.count + delta, 0), 1e15)
  end
  if delta > 0 then
    w.time = math.max(w.time, now + r.interval)
  end
  return answer(r, w, now, 0, true, write)
end

return step, adjust
