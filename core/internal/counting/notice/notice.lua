-- The twin of notice.go. s.time is the period's end, s.count the highest use, and s.extra
-- the attempt that has the claim.

local function read(r, s, now)
  local out = {allowed = false, write = false, expires = 0}
  if now < s.time then
    out.allowed = s.extra == r.holder
    out.reset = s.time - now
    out.expires = s.time
  end
  return out
end

local function claim(r, s, now, _, use)
  if use <= 0 then return read(r, s, now) end
  if now >= s.time or s.count < r.limit then
    s.time = r.usedUntil
    s.count = 0
    s.extra = r.holder
  end
  s.time = math.min(s.time, r.usedUntil)
  s.count = math.max(s.count, use)
  local out = read(r, s, now)
  out.write = true
  return out
end

return read, claim
