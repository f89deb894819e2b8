-- Runs scripts on Lua 5.4, as some servers do, while lua54.go passes their commands to Redis.
-- Each line that comes in is a Lua expression. Each that goes out is a word, and then strings
-- in hexadecimal. Lua's own pack stands in for struct: it gives integers, and takes no fraction.

local function receive() return assert(load('return ' .. (io.read('l') or 'nil')))() end

local function send(word, ...)
  local parts = {word}
  for i, value in ipairs({...}) do
    if math.type(value) == 'float' then value = string.format('%.17g', value) end
    parts[i + 1] = 'x' .. tostring(value):gsub('.', function(c) return string.format('%02x', c:byte()) end)
  end
  io.write(table.concat(parts, ' '), '\n')
  io.flush()
end

struct = {pack = string.pack, unpack = string.unpack}
redis = {error_reply = function(text) return {err = text} end}

function redis.pcall(...)
  send('call', ...)
  return receive()
end

function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply.err, 0) end
  return reply
end

local compiled
for request in receive do
  if request.source then compiled = assert(load(request.source, '@user_script')) end
  KEYS, ARGV = request.keys, request.args
  local ok, result = pcall(compiled)
  if not ok then
    send('error', result)
  elseif type(result) == 'table' and result.err then
    send('error', result.err)
  elseif type(result) == 'table' then
    send('list', table.unpack(result))
  else
    send(math.type(result) or 'string', result)
  end
end
