-- The twin of ban.go. s.time is the ban's end, s.count the bans in a row, and
-- s.extra zero while the counter is armed.

local DAY = 86400e6

local function answer(s, now, write)
  local wait = math.max(s.time - now, 0)
  local out = {allowed = wait == 0, wait = wait, reset = wait, write = write, expires = 0}
  if s.count > 0 then out.expires = math.max(s.time + DAY, s.extra) end
  if out.expires <= now then out.remaining = 1 end
  if now < s.time + DAY then out.stamp = s.count end
  return out
end

local function check(_, s, now, cost)
  local arms = cost > 0 and now >= s.time and s.extra > 0
  if arms then s.extra = 0 end
  return answer(s, now, arms)
end

local function start(r, s, now, earlierBans, length)
  local ends = now + length
  local starts = length > 0 and now >= s.time and now >= s.extra
  if r.usedUntil ~= 0 then
    ends = r.usedUntil
    starts = length > 0 and ends > s.time
  end
  if starts then
    s.time = ends
    s.count = earlierBans + 1
    s.extra = math.max(ends, now + r.interval) + DAY
  end
  return answer(s, now, starts)
end

return check, start
