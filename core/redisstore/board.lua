-- Puts a post on a board. KEYS are the board's list of names, and the post's own key.

local names, post = KEYS[1], KEYS[2]
local name, text, keepFor, maxPosts = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

-- A full Redis refuses only a script's first write, and only if that could take memory. So
-- with this one first, operators can still see who fills it.
redis.call('LREM', names, 0, name)
redis.call('RPUSH', names, name)
redis.call('LTRIM', names, -maxPosts, -1) -- the names of posts that have expired drift to the front
if redis.call('PTTL', names) < tonumber(keepFor) then redis.call('PEXPIRE', names, keepFor) end
redis.call('SET', post, text, 'PX', keepFor)
return 1
