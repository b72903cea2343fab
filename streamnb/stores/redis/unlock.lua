#!lua flags=allow-oom
-- Give the lock back, unless it has lapsed and is another writer's by now.
--
-- KEYS  head, lock
-- ARGV  format, writer

if redis.call('GET', KEYS[2]) == take() then
  redis.call('UNLINK', KEYS[2])
end
