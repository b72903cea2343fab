#!lua flags=no-writes
-- Those of the listed commands that this user may not run on the model's keys.
--
-- KEYS  head
-- ARGV  format, list of commands

local missing = {}
for _, command in ipairs(take_items()) do
  if not permitted(command:upper(), HEAD) then
    missing[#missing + 1] = command
  end
end
return missing
