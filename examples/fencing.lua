-- A Redis write that refuses a holder that has been overtaken, such as one that was frozen and lost its lock.
--   redis-cli -e --eval fencing.lua report , "$DISTLOCK_FENCING_TOKEN" "text"
local token, value = ARGV[1], ARGV[2]
if not string.match(token, '^[1-9]%d*$') then
  return redis.error_reply('ERR the first argument is not a fencing token')
end

-- Compared as text, as Lua's numbers round past 53 bits. An equal token passes: one holder may write many times.
local newest = redis.call('HGET', KEYS[1], 'token') or ''
if #token < #newest or (#token == #newest and token < newest) then
  return redis.error_reply('ERR stale fencing token ' .. token .. ': the key was written under ' .. newest)
end
redis.call('HSET', KEYS[1], 'token', token, 'value', value)
return redis.status_reply('OK')
