#!lua flags=allow-oom
-- Take the lock (1), or else claim to be next if nobody has (0).
--
-- KEYS  head, lock, next holder
-- ARGV  format, writer, lease in ms, claim in ms

local LOCK, NEXT = KEYS[2], KEYS[3]
local writer, lease_ms, claim_ms = take(), take(), take()

if (redis.call('GET', NEXT) or writer) ~= writer then
  return 0
end
-- The holder is this writer itself if it could not give its last lock back.
if (redis.call('GET', LOCK) or writer) ~= writer then
  redis.call('SET', NEXT, writer, 'PX', claim_ms)
  return 0
end
redis.call('SET', LOCK, writer, 'PX', lease_ms)
redis.call('UNLINK', NEXT)
return 1
