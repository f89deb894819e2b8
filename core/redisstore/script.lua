-- Decides a batch of requests, each atomically. wire.go has the layout of the
-- argument and of the reply, and script.go fills in the marked place.
--
-- On a Cluster most calls have one request, so what comes before the long way
-- makes as few tables and functions as it can ("A Cluster" in examples/bench).

local pack, unpackFrom, try, KEYS, argument = struct.pack, struct.unpack, redis.pcall, KEYS, ARGV[1]
if argument == '' then return '' end -- its requests have stopped waiting

-- Expiry only frees space, so a key outlives its state by a grace, in ms, that
-- covers the difference between Redis's clock and the one in use.
local grace, now, opCount, rulesAt, at = 60000, unpackFrom('>i8HI4', argument)
if now == 0 then
  local time = try('TIME')
  if time.err then error('redis refused: ' .. time.err, 0) end
  now, grace = time[1] * 1e6 + time[2], 1000
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored, answers = try('MGET', unpack(KEYS, 1, opCount)), {pack('>i8', now), false}
if stored.err then error('redis refused: ' .. stored.err, 0) end
local written, expiries = opCount > 1 and {}, opCount > 1 and {}

local before, longWay = 0, nil
while before < opCount do
  local verb, count, requests, opsAt = unpackFrom('>BHH', argument, at)
  at = opsAt + 43 * count
  for _ = 1, requests do
    -- The shortcut admits a Take whose policies all have a fixed window with room in it,
    -- at about half the cost ("Redis" in examples/bench). It changes nothing for any other.
    local fits, expires = verb == 0, false
    for i = before + 1, fits and before + count or 0 do
      local limit, interval, period, cost = unpackFrom('>i8i8i8i8', argument, opsAt + 43 * (i - before - 1))
      local value, version, ends, used, extra = written and written[KEYS[i]] or stored[i], 1, 0, 0, 0
      if value and #value == 25 then
        version, ends, used, extra = unpackFrom('>BI8I8I8', value)
        -- A window whose end is not the period's may have to be cut short.
        fits = version == 1 and ends < 2 ^ 53 and extra == 0 and (period == 0 or ends == period)
      else
        fits = not value
      end
      -- Only SET gives a key its expiry. It costs more than SETRANGE, so of the open
      -- windows only a call's first gets it, in case its expiry was taken away.
      expires = i == 1 and ends
      if ends <= now or used == 0 then
        fits, ends, used, expires = fits and interval > 0, now + interval, 0, now + interval
      end
      fits = fits and cost > 0 and used + cost <= limit
      if not fits then break end
      answers[i + 1] = pack('>BI8I8I8', 1, ends, used + cost, 0)
      if expiries then expiries[i] = expires end
    end
    for i = before + 1, fits and before + count or 0 do
      local reply
      if expiries then expires = expiries[i] end
      if expires then -- as text, which Redis would take longer to make of a number
        reply = try('SET', KEYS[i], answers[i + 1], 'PX', string.format('%d', (expires - now) / 1000 + 1 + grace))
      else
        reply = try('SETRANGE', KEYS[i], '0', answers[i + 1])
      end
      -- Redis refuses a script's first write or none; the long way will say why.
      fits = reply == 25 or not reply.err
      if not fits and i > before + 1 then error('redis refused: ' .. reply.err, 0) end
      if not fits then break end
      if written then written[KEYS[i]] = answers[i + 1] end
    end

    if not fits then
      longWay = longWay or (function()
--[[ the algorithms, state.lua and decide.lua ]]
      end)()
      local refusal = longWay(verb, opsAt, count, before)
      if refusal then return refusal end
    end
    before = before + count
  end
end
return table.concat(answers)
