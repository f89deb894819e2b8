-- The twin of Holders in algorithm.go. A record's time is when its lease ends, its
-- count the units held, and its extra the holder.

local RETRY_IN = 1e6

local function answer(r, held, allowed, write)
  return {
    allowed = allowed,
    write = write,
    remaining = math.max(r.limit - held, 0),
    debt = math.max(held - r.limit, 0),
    wait = allowed and 0 or RETRY_IN,
  }
end

-- liveLeases returns the records of other holders, the asking one's units, and all units.
local function liveLeases(r, log, now)
  local others = {}
  local own, held = 0, 0
  for i = 1, log.length do
    local record = log.get(i)
    if record.time > now then
      held = held + record.count
      if record.extra == r.holder then
        own = record.count
      else
        others[#others + 1] = record
      end
    end
  end
  return others, own, held
end

-- renewed replaces the log by the others' records and a fresh lease on our own units.
local function renewed(r, log, records, own, held, now)
  if own > 0 then
    records[#records + 1] = {time = now + r.interval, count = own, extra = r.holder}
  end
  local out = answer(r, held, true, true)
  out.stamp = own
  out.expires = 0
  log.keep(0)
  for _, record in ipairs(records) do
    log.append(record)
    out.expires = math.max(out.expires, record.time)
  end
  return out
end

local function step(r, log, now, cost)
  local others, own, held = liveLeases(r, log, now)
  local allowed = cost == 0 or r.soft or held + cost <= r.limit
  if not allowed or cost == 0 then
    local out = answer(r, held, allowed, false)
    out.stamp = own
    return out
  end
  return renewed(r, log, others, own + cost, held + cost, now)
end

local function adjust(r, log, now, _, delta)
  local others, own, held = liveLeases(r, log, now)
  delta = math.max(delta, -own)
  return renewed(r, log, others, own + delta, held + delta, now)
end

return step, adjust
