-- What the built-in Lua steps share. Lua's numbers are doubles, exact up to 2^53.

local floor, min, max = math.floor, math.min, math.max
local HORIZON, MAX_COUNT = 3e15, 1e15

-- mulDiv is arithmetic.go's. A product too large for a double is built up one
-- bit of b at a time, as a quotient and a remainder.
local function mulDiv(a, b, c)
  local quotient, remainder = 0, 0
  if c == 0 then
    return HORIZON, 0
  elseif a * b < 2 ^ 52 then
    quotient, remainder = floor(a * b / c), a * b % c
  else
    local whole, part = floor(a / c), a % c
    while b > 0 do
      if b % 2 == 1 then
        quotient, remainder = quotient + whole, remainder + part
        if remainder >= c then quotient, remainder = quotient + 1, remainder - c end
      end
      whole, part, b = 2 * whole, 2 * part, floor(b / 2)
      if part >= c then whole, part = whole + 1, part - c end
    end
  end
  if quotient >= HORIZON then return HORIZON, 0 end
  return quotient, remainder
end

local function addCount(count, delta)
  return min(max(count + delta, 0), MAX_COUNT)
end

-- report is Outcome.report of algorithm.go. It calls freeAt(r, s, n).
local function report(out, r, s, now, cost, free, freeAt)
  local remaining = free > 0 and free or 0
  out.remaining, out.debt = remaining, remaining - free
  out.reset = remaining < r.capacity and freeAt(r, s, remaining + 1) - now or 0
  out.wait = free < cost and freeAt(r, s, cost) - now or 0
  return out
end

-- windowEnd is freeAt for a window that frees all its count at once.
local function windowEnd(_, w)
  return w.time
end
