#!lua
-- Move positions and make an edit. The head stays, but for its format.
--
-- KEYS  head, positions, then those of an edit
-- ARGV  format, list of moves, edit

if read_head()[1] == '' then
  refuse('empty')
end
require_permission('HSET', HEAD)
local move = check_moves(KEYS[2])
local edit = check_edit(3)

-- Nothing below can fail.
move()
edit()
redis.call('HSET', HEAD, 'format', FORMAT)
