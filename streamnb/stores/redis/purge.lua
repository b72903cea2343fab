#!lua flags=allow-oom
-- Empty the log.
--
-- KEYS  head, log
-- ARGV  format

if read_head()[1] ~= '' then
  redis.call('UNLINK', KEYS[2])
  redis.call('HSET', HEAD, 'log_bytes', '0')
end
