-- How a counter's state is read and written. A counter is a string of one record,
-- or a list of them for an algorithm that keeps a log.

local function encode(record)
  return pack(RECORD, VERSION, record.time, record.count, record.extra)
end

-- decode returns nil for a value that we did not write.
local function decode(value)
  if not value or #value ~= RECORD_SIZE then return nil end
  local version, time, count, extra = unpackFrom(RECORD, value)
  if version ~= VERSION or time >= 2 ^ 53 or count >= 2 ^ 53 or extra >= 2 ^ 53 then return nil end
  return {time = time, count = count, extra = extra}
end

-- A change to one record of a log moves the running totals of all after it. So that
-- its work does not follow their number, the list stays as it is, and the key
-- beside it has shifts: from which index on to add how much. Two shifts become one
-- by rewriting the records between them, which is done where those are few.
local SHIFT, SHIFT_SIZE, MAX_SHIFTS, FEW = '>I4i8', 12, 128, 8

local function readShifts(key)
  local shifts, value = {}, redis.pcall('GET', key .. ':shifts')
  if type(value) ~= 'string' or #value % SHIFT_SIZE ~= 0 then return shifts end
  for at = 1, #value, SHIFT_SIZE do
    local from, by = unpackFrom(SHIFT, value, at)
    shifts[#shifts + 1] = {from = from, by = by}
  end
  return shifts
end

local function addShift(shifts, from, by)
  local k = #shifts + 1
  while k > 1 and shifts[k - 1].from >= from do k = k - 1 end
  if shifts[k] and shifts[k].from == from then
    shifts[k].by = shifts[k].by + by
  else
    table.insert(shifts, k, {from = from, by = by})
  end
end

-- shortestShift returns the one that covers the fewest records before the next
-- starts, and the last of those. Of MAX_SHIFTS in 10,000 records, that is at most 78.
local function shortestShift(shifts, last)
  local shortest, to
  for k, shift in ipairs(shifts) do
    local ends = shifts[k + 1] and shifts[k + 1].from - 1 or last
    if not shortest or ends - shift.from < to - shifts[shortest].from then shortest, to = k, ends end
  end
  return shortest, to
end

-- openLog returns a list as a step sees it, and a function that saves the step's
-- changes. It reads only the records that are asked for. On a foreign value it
-- throws {foreign = key}.
local function openLog(key)
  local stored = redis.pcall('LLEN', key)
  if type(stored) == 'table' then
    error(string.find(stored.err, 'WRONGTYPE') and {foreign = key} or 'redis refused: ' .. stored.err, 0)
  end
  -- The log is the stored records from first + 1 to last, and then those added.
  -- seen has stored records as the list has them, and changed those to write back.
  local log, first, last, added, seen, changed = {length = stored}, 0, stored, {}, {}, nil
  local shifts = stored > 0 and readShifts(key) or {}
  local hadShifts = stored == 0 or #shifts > 0 -- a list that is gone may have left its own

  local function storedAt(i)
    seen[i] = seen[i] or decode(call('LINDEX', key, i - 1)) or error({foreign = key})
    return seen[i]
  end
  local function shiftAt(i)
    local sum = 0
    for k = 1, #shifts do
      if shifts[k].from > i then break end
      sum = sum + shifts[k].by
    end
    return sum
  end

  function log.get(i)
    i = first + i
    if i > last then return decode(added[i - last]) end
    local record = storedAt(i)
    return #shifts == 0 and record or {time = record.time, count = record.count, extra = record.extra + shiftAt(i)}
  end
  function log.append(record)
    added[#added + 1], log.length = encode(record), log.length + 1
  end
  function log.drop(n)
    for _ = last - first + 1, n do table.remove(added, 1) end
    first, log.length = math.min(first + n, last), log.length - n
  end
  function log.keep(n)
    last, log.length = math.min(first + n, last), n
    for i = #added, n - (last - first) + 1, -1 do added[i] = nil end
  end
  function log.change(i, delta)
    i, changed = first + i, changed or {}
    local record = storedAt(i)
    record.count, record.extra, changed[i] = record.count + delta, record.extra + delta, true
    if i < last then addShift(shifts, i + 1, delta) end
  end

  -- mergeShifts keeps the shifts few, and drops those that cover no record.
  local function mergeShifts()
    while shifts[1] and (first == last or shifts[#shifts].from > last) do shifts[#shifts] = nil end
    while shifts[2] and shifts[2].from <= first + 1 do
      shifts[2].by = shifts[2].by + table.remove(shifts, 1).by
    end
    if shifts[1] then shifts[1].from = math.max(shifts[1].from, first + 1) end
    for _ = 1, changed and 2 or 0 do
      local k, to = shortestShift(shifts, last)
      if not k or to - shifts[k].from >= FEW and #shifts <= MAX_SHIFTS then break end
      local shift = table.remove(shifts, k)
      for n, value in ipairs(call('LRANGE', key, shift.from - 1, to - 1)) do
        local i = shift.from + n - 1
        seen[i] = seen[i] or decode(value) or error({foreign = key})
        seen[i].extra, changed[i] = seen[i].extra + shift.by, true
      end
      if shifts[k] then shifts[k].by = shifts[k].by + shift.by end
    end
  end

  local function saveShifts(emptied, lifetime)
    local text = {}
    for k, shift in ipairs(shifts) do
      local from = shift.from - first
      for _, i in ipairs(emptied) do
        if i < shift.from then from = from - 1 end
      end
      text[k] = pack(SHIFT, from, shift.by)
    end
    if #shifts > 0 then
      call('SET', key .. ':shifts', table.concat(text), 'PX', lifetime)
    elseif hadShifts then
      call('DEL', key .. ':shifts')
    end
  end

  return log, function(lifetime)
    mergeShifts()
    local emptied, shift = {}, shiftAt(last)
    for i in pairs(changed or emptied) do
      if i > first and i <= last then
        if seen[i].count == 0 then emptied[#emptied + 1] = i end
        call('LSET', key, i - 1, seen[i].count == 0 and 'emptied' or encode(seen[i]))
      end
    end
    if last - first < stored then
      if first == last then call('DEL', key) else call('LTRIM', key, first, last - 1) end
    end
    if #emptied > 0 then call('LREM', key, -#emptied, 'emptied') end
    for _, value in ipairs(added) do
      if shift ~= 0 then
        local record = decode(value)
        record.extra = record.extra - shift
        value = encode(record)
      end
      call('RPUSH', key, value)
    end
    call('PEXPIRE', key, lifetime)
    saveShifts(emptied, lifetime)
  end
end
