-- The twin of reset.go. s.time is that of the latest reset, and s.count its number.

local function read(r, s, now)
  if now >= s.time + r.interval then return {allowed = true, remaining = 1, write = false, expires = 0} end
  return {allowed = true, write = false, expires = s.time + r.interval}
end

local function write(r, s, now)
  s.time = now
  s.count = r.holder
  s.extra = 0
  local out = read(r, s, now)
  out.write = true
  return out
end

return read, write
