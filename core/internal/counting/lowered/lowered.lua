-- The twin of lowered.go. s.count is the server that wrote last, s.time the time of its
-- mark, and s.extra that of the last mark by any other server.

local OUTLASTS = 900e6

local function read(r, s, now)
  local out = {allowed = true, write = false, expires = s.time + OUTLASTS + r.maxLockout, stamp = 0}
  if out.expires <= now then return out end
  if s.count == r.holder then
    out.stamp = s.extra
  else
    out.stamp = s.time
  end
  return out
end

local function write(r, s, now)
  s.extra = read(r, s, now).stamp
  s.count = r.holder
  s.time = math.max(s.extra, now + r.interval)
  local out = read(r, s, now)
  out.write = true
  return out
end

return read, write
