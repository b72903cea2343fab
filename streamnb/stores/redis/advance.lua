#!lua
-- Move positions, and nothing else.
--
-- KEYS  head, positions
-- ARGV  format, list of moves

if read_head()[1] == '' then
  refuse('empty')
end
local move = check_moves(KEYS[2])
move()
