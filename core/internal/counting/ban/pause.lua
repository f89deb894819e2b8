-- The twin of pause.go. s.time is the pause's end.

local function check(_, s, now)
  if now >= s.time then return {allowed = true, remaining = 1, write = false, expires = 0} end
  return {allowed = false, wait = s.time - now, reset = s.time - now, write = false, expires = s.time}
end

local function extend(r, s, now, _, length)
  local ends = now + length
  local extends = length > 0 and ends > s.time
  if extends then s.time = ends end
  local out = check(r, s, now)
  out.write = extends
  return out
end

return check, extend
