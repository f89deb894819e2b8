-- The twin of Holders in algorithm.go. A record's time is when its lease ends, its
-- count the units held, and its extra the holder.

local RETRY_IN = 1e6

local function keptFor(r)
  return r.soft and r.maxLockout or 0
end

local function readLeases(r, log, now)
  local l = {others = {}, own = 0, held = 0, lapsed = 0}
  for i = 1, log.length do
    local record = log.get(i)
    if record.time + keptFor(r) > now then
      if record.extra == r.holder then
        l.own = record.count
        l.held = l.held + record.count
      elseif record.time <= now then
        l.others[#l.others + 1] = record
        l.lapsed = l.lapsed + record.count
      else
        l.others[#l.others + 1] = record
        l.held = l.held + record.count
      end
    end
  end
  return l
end

local function answer(r, l, allowed, write)
  return {
    allowed = allowed,
    write = write,
    remaining = math.max(r.limit - l.held, 0),
    debt = math.max(l.held - r.limit, 0),
    wait = allowed and 0 or RETRY_IN,
    own = l.own,
    lapsed = l.lapsed,
  }
end

-- renewed replaces the log by the others' records and a fresh lease on our own units.
local function renewed(r, log, l, delta, now)
  l.own = l.own + delta
  l.held = l.held + delta
  local records = l.others
  if l.own > 0 then
    records[#records + 1] = {time = now + r.interval, count = l.own, extra = r.holder}
  end
  local out = answer(r, l, true, true)
  out.expires = 0
  log.keep(0)
  for _, record in ipairs(records) do
    log.append(record)
    out.expires = math.max(out.expires, record.time + keptFor(r))
  end
  return out
end

local function step(r, log, now, cost)
  local l = readLeases(r, log, now)
  local allowed = cost == 0 or r.soft or l.held + cost <= r.limit
  if not allowed or cost == 0 then return answer(r, l, allowed, false) end
  return renewed(r, log, l, cost, now)
end

local function adjust(r, log, now, _, delta)
  local l = readLeases(r, log, now)
  return renewed(r, log, l, math.max(delta, -l.own), now)
end

return step, adjust
