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

-- openLog returns a list as a step sees it, and a function that saves the step's
-- changes. It reads only the records that are asked for. On a foreign value it
-- throws {foreign = key}.
local function openLog(key)
  local stored = redis.pcall('LLEN', key)
  if type(stored) == 'table' then
    error(string.find(stored.err, 'WRONGTYPE') and {foreign = key} or 'redis refused: ' .. stored.err, 0)
  end
  -- The log is the stored records from first + 1 to last, and then those added.
  local log, first, last, added, seen = {length = stored}, 0, stored, {}, {}

  function log.get(i)
    i = first + i
    if i > last then return decode(added[i - last]) end
    seen[i] = seen[i] or decode(call('LINDEX', key, i - 1)) or error({foreign = key})
    return seen[i]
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

  return log, function(lifetime)
    if last - first < stored then
      if first == last then call('DEL', key) else call('LTRIM', key, first, last - 1) end
    end
    for _, value in ipairs(added) do call('RPUSH', key, value) end
    call('PEXPIRE', key, lifetime)
  end
end
