#!lua flags=allow-oom
-- Give the turn back, unless it has lapsed and is another writer's by now.
--
-- KEYS  head, turn
-- ARGV  format, writer

if redis.call('GET', KEYS[2]) == take() then
  redis.call('UNLINK', KEYS[2])
end
