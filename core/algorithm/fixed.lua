local function nextEnd(r, now)
  for _, time in ipairs(r.ends) do
    if time > now then return time end
  end
  return now + r.interval
end

-- open is fixedWindow of fixed.go. It reports whether it cut the window short.
local function open(r, w, now)
  if now < w.time and w.count > 0 then
    local before = w.time
    if r.align == 'other' and w.time ~= r.ends[2] and (w.time < r.ends[3] or r.ends[2] - now > 3e8) then
      w.time = min(w.time, nextEnd(r, now))
    end
    return w.time < before
  end
  w.count, w.extra = 0, 0
  if r.ends then
    w.time = nextEnd(r, now)
  elseif r.align == 'clock' then
    w.time = now - now % r.interval + r.interval
  else
    w.time = now + r.interval
  end
end

local function finish(r, w, now, cost, allowed, write)
  local out = {allowed = allowed, write = write, stamp = w.time, expires = w.count > 0 and w.time or 0}
  return report(out, r, w, now, cost, r.limit - w.count, windowEnd)
end

local function step(r, w, now, cost)
  local cutShort = open(r, w, now)
  local allowed = w.count + cost <= r.limit
  if allowed then w.count = w.count + cost end
  return finish(r, w, now, cost, allowed, cost > 0 and (allowed or cutShort))
end

local function adjust(r, w, now, stamp, delta)
  open(r, w, now)
  local write = delta > 0 or w.time == stamp
  if write then w.count = addCount(w.count, delta) end
  return finish(r, w, now, 0, true, write)
end

return step, adjust
