-- The overrides are one list. Each element starts with its position and a space.
local key, verb = KEYS[1], ARGV[1]
local head = redis.call('LINDEX', key, 0)
local first = head and tonumber(string.match(head, '^%d+')) or 0
local last = first + redis.call('LLEN', key)

if verb == 'read' then
  local from = tonumber(ARGV[2])
  if from < first or from > last then from = first end
  local lines = redis.call('LRANGE', key, from - first, from - first + 999)
  table.insert(lines, string.format('%.0f %.0f %.0f', first, from, last))
  return lines
end

local expected, keepFrom, keepFor = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
if last ~= expected then return 0 end
redis.call('RPUSH', key, unpack(ARGV, 5))
if keepFrom > first then redis.call('LTRIM', key, keepFrom - first, -1) end
if redis.call('PTTL', key) < keepFor then redis.call('PEXPIRE', key, ARGV[4]) end
return 1
