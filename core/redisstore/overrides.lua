-- Reads or appends to the overrides, which are one list. Each element starts with its
-- position and a space, so that positions stay the same when the list's start is cut off.
--
--   read  from                                  "first from end", the line before from or "", and the lines
--   write end keepFrom keepFor line [line ...]  1, or 0 if the list does not end there

local PAGE_SIZE = 1000
local unpack = table.unpack or unpack -- Lua 5.4 has the first, and 5.1 the second
local key, verb = KEYS[1], ARGV[1]

local head = redis.call('LINDEX', key, 0)
local first = head and tonumber(string.match(head, '^%d+')) or 0
local ends = first + redis.call('LLEN', key)

if verb == 'read' then
  local from = tonumber(ARGV[2])
  if from < first or from > ends then from = first end
  local lines = redis.call('LRANGE', key, from - first, from - first + PAGE_SIZE - 1)
  table.insert(lines, 1, from > first and redis.call('LINDEX', key, from - first - 1) or '')
  table.insert(lines, 1, string.format('%.0f %.0f %.0f', first, from, ends))
  return lines
end

local expectedEnd = tonumber(ARGV[2])
local keepFrom = tonumber(ARGV[3])
local keepFor = ARGV[4]
if ends ~= expectedEnd then return 0 end
-- An operator has to be able to block the client that fills Redis. A full Redis refuses
-- only a script's first write, and only if that could take memory. This one changes nothing.
redis.call('LTRIM', key, 0, -1)
redis.call('RPUSH', key, unpack(ARGV, 5))
if keepFrom > first then redis.call('LTRIM', key, keepFrom - first, -1) end
if redis.call('PTTL', key) < tonumber(keepFor) then redis.call('PEXPIRE', key, keepFor) end
return 1
