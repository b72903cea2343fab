#!lua flags=no-writes
-- The head, and the entries after a sequence number: none unless the log still holds them all.
--
-- KEYS  head, log
-- ARGV  format, sequence

local LOG = KEYS[2]
local head = read_head()
local behind = (tonumber(head[2]) or 0) - tonumber(take())
if behind <= 0 or behind > redis.call('LLEN', LOG) then
  return {head, {}}
end
return {head, redis.call('LRANGE', LOG, string.format('%d', -behind), '-1')}
