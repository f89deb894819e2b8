local DAY = 86400e6

local function nextMonth(now)
  local function newYear(year) -- in days since 1970
    local past = year - 1
    return 365 * past + floor(past / 4) - floor(past / 100) + floor(past / 400) - 719162
  end
  local today = floor(now / DAY)
  local year = 1970 + floor(today / 366)
  while newYear(year + 1) <= today do year = year + 1 end
  local first = newYear(year)
  local february = newYear(year + 1) - first - 337
  for _, days in ipairs({31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}) do
    first = first + days
    if first > today then return first * DAY end
  end
end

local function open(r, w, now)
  if now < w.time then return end
  w.count, w.extra = 0, 0
  if r.align == 'clock' then
    w.time = now - now % r.interval + r.interval
  elseif r.align == 'month' then
    w.time = nextMonth(now)
  else
    w.time = now + r.interval
  end
end

local function finish(r, w, now, cost, allowed, write)
  local out = {allowed = allowed, write = write, stamp = w.time, expires = w.time}
  return report(out, r, w, now, cost, r.limit - w.count, windowEnd)
end

local function step(r, w, now, cost)
  open(r, w, now)
  local allowed = w.count + cost <= r.limit
  if allowed then w.count = w.count + cost end
  return finish(r, w, now, cost, allowed, allowed and cost > 0)
end

local function adjust(r, w, now, stamp, delta)
  open(r, w, now)
  local write = delta > 0 or w.time == stamp
  if write then w.count = addCount(w.count, delta) end
  return finish(r, w, now, 0, true, write)
end

return step, adjust
