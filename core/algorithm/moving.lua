-- The twin of moving.go. A record's time is when a request was admitted, its count
-- the cost, and its extra the running total. Each record that is read costs a
-- command, so the steps search the log and never walk it.

local MAX_ENTRY = 1e6

-- search returns the first index whose record matches, or length + 1. It looks
-- near the front first, so its work follows the answer and not the log's length.
local function search(log, matches)
  local low, high = 1, 1
  while high <= log.length and not matches(log.get(high)) do
    low = high + 1
    high = 2 * high
  end
  high = min(high, log.length + 1)
  while low < high do
    local middle = floor((low + high) / 2)
    if matches(log.get(middle)) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- trim drops the records that have left the window, and returns the time for a new one.
local function trim(r, log, now)
  if log.length > 0 then now = max(now, log.get(log.length).time) end
  local firstLive = search(log, function(record) return now < record.time + r.interval end)
  log.drop(firstLive - 1)
  return now
end

local function used(log)
  if log.length == 0 then return 0 end
  return log.get(log.length).extra - log.get(1).extra + log.get(1).count
end

local function append(log, at, cost)
  local total = cost
  if log.length > 0 then total = total + log.get(log.length).extra end
  log.append({time = at, count = cost, extra = total})
end

-- insertAfter is the one step that walks the log: it writes the later records again.
local function insertAfter(log, i, at, cost)
  local later = {}
  for n = i + 1, log.length do later[#later + 1] = log.get(n) end
  log.keep(i)
  append(log, at, cost)
  for _, record in ipairs(later) do append(log, record.time, record.count) end
end

local function freeAt(r, log, n)
  local total = log.get(log.length).extra
  -- n units are free once the records up to i have left the window.
  local i = search(log, function(record) return total - record.extra + n <= r.limit end)
  return log.get(min(i, log.length)).time + r.interval
end

local function finish(r, log, now, cost, out)
  out.expires = log.length > 0 and log.get(log.length).time + r.interval or 0
  return report(out, r, log, now, cost, r.limit - used(log), freeAt)
end

local function step(r, log, now, cost)
  local at = trim(r, log, now)
  local allowed = used(log) + cost <= r.limit
  local write = allowed and cost > 0
  if write then append(log, at, cost) end
  return finish(r, log, now, cost, {allowed = allowed, write = write, stamp = at})
end

-- adjust takes the latest records of the stamp's instant first. The log removes
-- those that it empties.
local function adjust(r, log, now, stamp, delta)
  local at = trim(r, log, now)
  local out = {allowed = true, stamp = stamp}
  local i = log.length
  if i > 0 and log.get(i).time > stamp then
    i = search(log, function(record) return record.time > stamp end) - 1
  end
  while i > 0 and (log.get(i).time == stamp or delta < 0) do
    local count = log.get(i).count
    local change = min(max(delta, -count), MAX_ENTRY - count)
    if i == log.length and count + change == 0 then
      log.keep(i - 1)
    elseif change ~= 0 then
      log.change(i, change)
    end
    out.write = true
    delta = min(delta - change, 0) -- only a refund goes on to the record before
    if delta == 0 then break end
    i = i - 1
  end
  if r.usedUntil ~= 0 and delta > 0 and stamp < at then
    if now < stamp + r.interval then
      insertAfter(log, i, stamp, min(delta, MAX_ENTRY))
      out.write = true
    end
    delta = 0
  end
  if delta > 0 then
    append(log, at, min(delta, MAX_ENTRY))
    out.stamp = at
    out.write = true
  end
  return finish(r, log, now, 0, out)
end

return step, adjust
