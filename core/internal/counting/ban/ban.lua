-- The twin of ban.go. s.time is the ban's end, s.count the bans in a row, and
-- s.extra zero while the counter is armed.

local DAY = 86400e6

local function answer(s, now, write)
  local wait = math.max(s.time - now, 0)
  local out = {allowed = wait == 0, wait = wait, reset = wait, write = write, expires = 0}
  if s.count > 0 then out.expires = math.max(s.time + DAY, s.extra) end
  if out.expires <= now then out.remaining = 1 end
  return out
end

local function check(_, s, now, cost)
  local arms = cost > 0 and now >= s.time and s.extra > 0
  if arms then s.extra = 0 end
  return answer(s, now, arms)
end

local function start(r, s, now, _, length)
  local starts = length > 0 and now >= s.time and now >= s.extra
  if starts then
    if now >= s.time + DAY then s.count = 0 end
    s.count = s.count + 1
    s.time = now + length
    s.extra = now + math.max(length, r.interval) + DAY
  end
  return answer(s, now, starts)
end

return check, start
