#!lua flags=no-writes
-- The head and then, for each hash, all its fields and values or the values asked for, in chunks.
--
-- KEYS  head, then each hash
-- ARGV  format, then for each hash: "all", or "some" and a list of fields

local reply = {read_head()}
for index = 2, #KEYS do
  require_kept(KEYS[index])
  if take() == 'all' then
    reply[index] = redis.call('HGETALL', KEYS[index])
  else
    reply[index] = call_in_chunks('HMGET', KEYS[index], take_list())
  end
end
return reply
