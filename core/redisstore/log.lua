-- The long way, part 2 of 3: the state of an algorithm that keeps a log.
--
-- A log is a Redis list of records. It may have thousands, so a step gets a view that
-- reads only the records asked for, and notes its changes until they are saved.
--
-- A change to one record moves the running totals of all after it. Rewriting those
-- would take as long as the list is. So the list stays as it is, and the key beside
-- it has shifts: from which index on to add how much. Two shifts become one by
-- rewriting the records between them, which is done where those are few.

local SHIFT, SHIFT_SIZE = '>I4i8', 12
local MAX_SHIFTS = 128
local FEW_RECORDS = 8

local function readShifts(key)
  local shifts = {}
  local value = try('GET', key .. ':shifts')
  if type(value) ~= 'string' or #value % SHIFT_SIZE ~= 0 then return shifts end
  for at = 1, #value, SHIFT_SIZE do
    local from, by = unpackFrom(SHIFT, value, at)
    shifts[#shifts + 1] = {from = from, by = by}
  end
  return shifts
end

-- addShift keeps the shifts in the order of their indexes.
local function addShift(shifts, from, by)
  local k = #shifts + 1
  while k > 1 and shifts[k - 1].from >= from do k = k - 1 end
  if shifts[k] and shifts[k].from == from then
    shifts[k].by = shifts[k].by + by
  else
    table.insert(shifts, k, {from = from, by = by})
  end
end

-- shiftAt returns what has to be added to the running total of the list's record i.
local function shiftAt(shifts, i)
  local sum = 0
  for k = 1, #shifts do
    if shifts[k].from > i then break end
    sum = sum + shifts[k].by
  end
  return sum
end

-- shortestShift returns the one that covers the fewest records before the next
-- starts, and the last of those. Of MAX_SHIFTS in 10,000 records, that is at most 78.
local function shortestShift(shifts, last)
  local shortest, shortestEnds
  for k, shift in ipairs(shifts) do
    local ends = shifts[k + 1] and shifts[k + 1].from - 1 or last
    if not shortest or ends - shift.from < shortestEnds - shifts[shortest].from then
      shortest = k
      shortestEnds = ends
    end
  end
  return shortest, shortestEnds
end

-- A list is what we know of a Redis list, and what is to become of it:
--
--   key, length    the list as it is stored
--   dropped, last  the records after the first dropped ones, up to last, stay
--   added          the encoded records to append
--   seen           the records read so far, by index and without their shifts
--   changed        the indexes of those to write back, or nil
--   shifts         as above; hadShifts says that their key may exist
--
-- A value that we did not write throws {foreign = key}.
local function openList(key)
  local length = try('LLEN', key)
  if type(length) == 'table' then
    if string.find(length.err, 'WRONGTYPE') then error({foreign = key}) end
    error(REFUSED .. length.err, 0)
  end
  local shifts = length > 0 and readShifts(key) or {}
  return {
    key = key, length = length, dropped = 0, last = length, added = {}, seen = {}, shifts = shifts,
    hadShifts = length == 0 or #shifts > 0, -- a list that is gone may have left its own
  }
end

local function storedAt(list, i)
  if not list.seen[i] then
    list.seen[i] = decode(call('LINDEX', list.key, i - 1)) or error({foreign = list.key})
  end
  return list.seen[i]
end

-- viewOf returns the log that a step sees. algorithm.go describes its members.
local function viewOf(list)
  local log = {length = list.length}
  local added, shifts = list.added, list.shifts

  function log.get(i)
    i = list.dropped + i
    if i > list.last then return decode(added[i - list.last]) end
    local record = storedAt(list, i)
    if #shifts == 0 then return record end
    return {time = record.time, count = record.count, extra = record.extra + shiftAt(shifts, i)}
  end

  function log.append(record)
    added[#added + 1] = encode(record)
    log.length = log.length + 1
  end

  function log.drop(n)
    local ofStored = math.min(n, list.last - list.dropped)
    list.dropped = list.dropped + ofStored
    for _ = 1, n - ofStored do table.remove(added, 1) end
    log.length = log.length - n
  end

  function log.keep(n)
    local ofStored = math.min(n, list.last - list.dropped)
    list.last = list.dropped + ofStored
    while #added > n - ofStored do table.remove(added) end
    log.length = n
  end

  function log.change(i, delta)
    i = list.dropped + i
    local record = storedAt(list, i)
    record.count = record.count + delta
    record.extra = record.extra + delta
    list.changed = list.changed or {}
    list.changed[i] = true
    if i < list.last then addShift(shifts, i + 1, delta) end
  end

  return log
end

-- trimShifts fits the shifts to the records that stay.
local function trimShifts(list)
  local shifts = list.shifts
  local first = list.dropped + 1
  while #shifts > 0 and (first > list.last or shifts[#shifts].from > list.last) do
    table.remove(shifts)
  end
  while #shifts > 1 and shifts[2].from <= first do
    local earlier = table.remove(shifts, 1)
    shifts[1].by = shifts[1].by + earlier.by
  end
  if #shifts > 0 then shifts[1].from = math.max(shifts[1].from, first) end
end

-- mergeShift does away with one shift, if that is cheap or there are too many.
local function mergeShift(list)
  local shifts = list.shifts
  local k, ends = shortestShift(shifts, list.last)
  if not k then return end
  if ends - shifts[k].from >= FEW_RECORDS and #shifts <= MAX_SHIFTS then return end

  local shift = table.remove(shifts, k)
  for n, value in ipairs(call('LRANGE', list.key, shift.from - 1, ends - 1)) do
    local i = shift.from + n - 1
    local record = list.seen[i] or decode(value) or error({foreign = list.key})
    record.extra = record.extra + shift.by
    list.seen[i] = record
    list.changed[i] = true
  end
  if shifts[k] then shifts[k].by = shifts[k].by + shift.by end
end

-- writeChanges writes the changed records back. Redis removes by value and not by
-- index, so an emptied record is first replaced by a word. It returns their indexes.
local function writeChanges(list)
  local emptied = {}
  for i in pairs(list.changed) do
    if i > list.dropped and i <= list.last then
      local record = list.seen[i]
      if record.count == 0 then
        emptied[#emptied + 1] = i
        call('LSET', list.key, i - 1, 'emptied')
      else
        call('LSET', list.key, i - 1, encode(record))
      end
    end
  end
  return emptied
end

-- writeShifts stores the shifts by the indexes that their records have from now on.
local function writeShifts(list, emptied, milliseconds)
  if #list.shifts == 0 then
    if list.hadShifts then call('DEL', list.key .. ':shifts') end
    return
  end
  local parts = {}
  for k, shift in ipairs(list.shifts) do
    local from = shift.from - list.dropped
    for _, i in ipairs(emptied) do
      if i < shift.from then from = from - 1 end
    end
    parts[k] = pack(SHIFT, from, shift.by)
  end
  call('SET', list.key .. ':shifts', table.concat(parts), 'PX', milliseconds)
end

local function saveList(list, milliseconds)
  local key = list.key
  local emptied = {}
  trimShifts(list)
  if list.changed then
    mergeShift(list) -- twice, so that merging keeps ahead of the changes
    mergeShift(list)
    emptied = writeChanges(list)
  end

  local kept = list.last - list.dropped
  if kept == 0 and list.length > 0 then
    call('DEL', key)
  elseif kept < list.length then
    call('LTRIM', key, list.dropped, list.last - 1)
  end
  if #emptied > 0 then call('LREM', key, -#emptied, 'emptied') end

  local shift = shiftAt(list.shifts, list.last)
  for _, value in ipairs(list.added) do
    if shift ~= 0 then -- the shifts will apply to this record too
      local record = decode(value)
      record.extra = record.extra - shift
      value = encode(record)
    end
    call('RPUSH', key, value)
  end
  call('PEXPIRE', key, milliseconds)
  writeShifts(list, emptied, milliseconds)
end
