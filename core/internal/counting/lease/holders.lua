-- The twin of Holders in algorithm.go.

local function answer(r, held, allowed, write)
  return {allowed = allowed, write = write, remaining = math.max(r.limit - held, 0), debt = math.max(held - r.limit, 0), wait = allowed and 0 or 1e6}
end

local function sortOut(r, log, now)
  local others, own, held = {}, 0, 0
  for i = 1, log.length do
    local record = log.get(i)
    if record.time > now then
      held = held + record.count
      if record.extra == r.maxLockout then own = record.count else others[#others + 1] = record end
    end
  end
  return others, own, held
end

local function renewed(r, log, records, own, held, now)
  local out = answer(r, held, true, true)
  if own > 0 then records[#records + 1] = {time = now + r.interval, count = own, extra = r.maxLockout} end
  out.stamp, out.expires = own, 0
  log.keep(0)
  for _, record in ipairs(records) do
    log.append(record)
    out.expires = math.max(out.expires, record.time)
  end
  return out
end

local function step(r, log, now, cost)
  local others, own, held = sortOut(r, log, now)
  if cost == 0 or held + cost > r.limit then return answer(r, held, cost == 0, false) end
  return renewed(r, log, others, own + cost, held + cost, now)
end

local function adjust(r, log, now, _, delta)
  local others, own, held = sortOut(r, log, now)
  delta = math.max(delta, -own)
  return renewed(r, log, others, own + delta, held + delta, now)
end

return step, adjust
