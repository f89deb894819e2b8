-- This is ban.go.
local DAY = 86400e6

local function answer(s, now, write)
  local wait = math.max(s.time - now, 0)
  local over = s.count == 0 or now >= s.time + DAY
  local expires = s.count == 0 and 0 or math.max(s.time + DAY, s.extra)
  return {allowed = wait == 0, wait = wait, reset = wait, remaining = expires > now and 0 or 1, stamp = over and 0 or s.count, write = write, expires = expires}
end

local function step(_, s, now, cost)
  local arms = cost > 0 and now >= s.time and s.extra > 0
  if arms then s.extra = 0 end
  return answer(s, now, arms)
end

local function adjust(r, s, now, stamp, delta)
  local breach = delta > 0 and now >= s.time and now >= s.extra
  if breach then s.time, s.count, s.extra = now + delta, stamp + 1, now + math.max(delta, r.interval) + DAY end
  return answer(s, now, breach)
end

return step, adjust
