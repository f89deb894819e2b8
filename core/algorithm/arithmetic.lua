-- What the built-in Lua steps share. Each function is the twin of the Go function
-- of its name, which says more. Lua's numbers are doubles, exact up to 2^53.

local floor, min, max = math.floor, math.min, math.max
local HORIZON = 3e15
local MAX_COUNT = 1e15

-- longMulDiv is for a product that is too large for a double. It builds the product
-- one bit of b at a time, and keeps each term as a quotient and a remainder of c.
local function longMulDiv(a, b, c)
  local quotient, remainder = 0, 0
  local termQuotient = floor(a / c) + 0.0 -- a float, as in mulDiv
  local termRemainder = a % c
  while b > 0 do
    if b % 2 == 1 then
      quotient = quotient + termQuotient
      remainder = remainder + termRemainder
      if remainder >= c then
        quotient = quotient + 1
        remainder = remainder - c
      end
    end
    b = floor(b / 2)
    termQuotient = 2 * termQuotient
    termRemainder = 2 * termRemainder
    if termRemainder >= c then
      termQuotient = termQuotient + 1
      termRemainder = termRemainder - c
    end
  end
  return quotient, remainder
end

-- mulDiv returns the quotient and the remainder of a * b / c.
local function mulDiv(a, b, c)
  if c == 0 then return HORIZON, 0 end
  a = a + 0.0 -- Lua 5.4 also has integers, whose products would wrap around
  local quotient, remainder
  if a * b < 2 ^ 52 then
    quotient = floor(a * b / c)
    remainder = a * b % c
  else
    quotient, remainder = longMulDiv(a, b, c)
  end
  if quotient >= HORIZON then return HORIZON, 0 end
  return quotient, remainder
end

local function addCount(count, delta)
  return min(max(count + delta, 0), MAX_COUNT)
end

-- report fills in an outcome's numbers. freeAt(r, s, n) tells when n units are free.
local function report(out, r, s, now, cost, free, freeAt)
  local remaining = free > 0 and free or 0
  out.remaining = remaining
  out.debt = remaining - free
  if remaining < r.capacity then
    out.reset = freeAt(r, s, remaining + 1) - now
  end
  if free < cost and not r.soft then
    out.wait = freeAt(r, s, cost) - now
  end
  return out
end

-- windowEnd is freeAt for a window that frees all its count at once.
local function windowEnd(_, w)
  return w.time
end

local function usedBefore(r, time)
  return r.usedAt ~= 0 and r.usedAt < time
end
