"""The Lua script that `RedisStore` runs on the server.

Each operation is one run of the script, and so is atomic. Under the store's prefix, with each id in
hex, the keys are:

- `c:ID`, a hash of a conversation's version, state, lease and last commit;
- `t:ID`, the list of its turn records;
- `i:ID`, a hash of its inbox's records by key, and `o:ID`, a sorted set of those keys by arrival;
- `f:ID`, a hash of its files;
- `touched`, a sorted set of all ids, by the time of their last commit;
- `listed`, a sorted set of the ids that have had a commit;
- `due`, the due index, a sorted set by deadline;
- `inboxes`, the inboxes' entries, a sorted set by time;
- `events`, the event index, a sorted set of `name:NAME:ID` and `id:ID:NAME`, with names in hex too.
  It also has the member `ready`, so that it exists from the time that it is added;
- `unknown`, a sorted set of the ids whose names are unknown;
- `settled:TOKEN`, the result of one call of `settle`, for as long as the client may retry it;
- `schema`, the version of this layout.
"""

from ._shared import NEVER_IDLE

# Returns {'ok', results...}, {'no'} for a refusal, or {'schema', version} for a newer database.
SCRIPT = """
local row, turns, inbox, order, files = unpack(KEYS, 1, 5)
-- Some actions have more keys, from the 13th on.
local touched, listed, schema, due, inboxes, events, unknown = unpack(KEYS, 6, 12)
-- `epoch` and `count` are the caller's Version. Some actions have more arguments, from the 8th on.
local our_schema, action, id, holder, seconds, epoch, count = unpack(ARGV, 1, 7)
local found_schema = tonumber(redis.call('GET', schema) or 0)
if found_schema > tonumber(our_schema) then return {'schema', found_schema} end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function exact(time) return string.format('%.6f', time) end  -- Lua would round it.

local fields = redis.call('HMGET', row, 'epoch', 'turns', 'holder', 'expires', 'last')
-- Redis evicts each key by itself. If the list of turns is gone, the row counts as gone too.
if fields[1] and redis.call('LLEN', turns) < tonumber(fields[2]) then fields = {} end
local stored_epoch, stored_count, last_commit = fields[1], fields[2], fields[5]
local is_held = fields[3] == holder
local is_free = tonumber(fields[4] or 0) <= now

-- The state, and one page of the turns that the caller lacks.
local function record()
    local page, bytes_left = {}, tonumber(ARGV[8])
    local is_known = stored_epoch == epoch and tonumber(count) <= tonumber(stored_count)
    -- The index counts from the end, as the list may begin with an evicted conversation's turns.
    local first = (is_known and count or 0) - stored_count
    if epoch == '*' then first = 0 end
    for index = first, -1 do
        table.insert(page, redis.call('LINDEX', turns, index))
        bytes_left = bytes_left - #page[#page]
        if bytes_left <= 0 then break end
    end
    return {'ok', stored_epoch, stored_count, redis.call('HGET', row, 'state') or '', page}
end
local function extend_lease()
    redis.call('HSET', row, 'holder', holder, 'expires', exact(now + seconds))
end
local function release() redis.call('HDEL', row, 'holder', 'expires') end
local function is_spared()
    return redis.call('ZSCORE', due, id) or redis.call('EXISTS', inbox) == 1
end
local function touch() redis.call('ZADD', touched, exact(is_spared() and NEVER_IDLE or now), id) end
-- Keep `prune` off the id, or let its idle time start again if it was kept off.
local function spare()
    if is_spared() or tonumber(redis.call('ZSCORE', touched, id)) == NEVER_IDLE then touch() end
end
-- Set or clear the id's entry in `due` or `inboxes`. Times stay text, as Lua would round them.
local function set_entry(index, at)
    if at == '' then redis.call('ZREM', index, id) else redis.call('ZADD', index, at, id) end
end

-- If one of the inbox's two keys has been evicted, it counts as empty.
local function inbox_size()
    local size = redis.call('HLEN', inbox)
    return stored_epoch and size == redis.call('ZCARD', order) and size or 0
end
local function clear_inbox()
    redis.call('UNLINK', inbox, order)
    redis.call('ZREM', inboxes, id)
end
-- Store the files that are in ARGV from `first` on, each as a key and its bytes.
local function store_files(first)
    for i = first, #ARGV, 2 do redis.call('HSETNX', files, ARGV[i], ARGV[i + 1]) end
end

local function add_event_index()
    if redis.call('EXISTS', events) == 1 then return end
    redis.call('ZUNIONSTORE', unknown, 1, listed)
    redis.call('ZADD', events, 0, 'ready')
end
local function events_starting(start)
    return redis.call('ZRANGEBYLEX', events, '[' .. start, '(' .. start .. '~')
end
local function clear_events()
    for _, member in ipairs(events_starting('id:' .. id .. ':')) do
        redis.call('ZREM', events, member, 'name:' .. member:match('%x*$') .. ':' .. id)
    end
    redis.call('ZREM', unknown, id)
end

-- Its result is 1 if the id had a commit, and otherwise 0.
local function delete()
    redis.call('UNLINK', row, turns, files)
    clear_inbox()
    clear_events()
    redis.call('ZREM', due, id)
    redis.call('ZREM', touched, id)
    return {'ok', redis.call('ZREM', listed, id)}
end
-- A server that is out of memory refuses only a script's first write, and never a deletion. So an
-- action that deletes before it adds calls this first.
local function begin_adding() redis.call('SETNX', schema, our_schema) end
local function create(new_epoch)
    begin_adding()
    delete()  -- Whatever an eviction has left.
    if redis.call('EXISTS', listed) == 0 then add_event_index() end  -- No names are unknown.
    stored_epoch, stored_count = new_epoch, '0'
    redis.call('HSET', row, 'epoch', new_epoch, 'turns', 0)
    touch()
end

if action == 'acquire' and (is_held or is_free) then
    if not stored_epoch then create(holder) end
    extend_lease()
    return record()
elseif action == 'commit' then
    local state, turn, replace, ends_lease = unpack(ARGV, 8, 11)
    local mark = holder .. ' ' .. epoch .. ' ' .. count .. ' ' .. redis.sha1hex(state .. turn)
    if last_commit == mark then return {'ok'} end  -- The client has retried a commit that worked.
    if not (is_held and stored_epoch == epoch and stored_count == count) then return {'no'} end
    redis.call('HSET', row, 'state', state, 'last', mark)
    if replace == '1' then
        redis.call('DEL', turns)
        redis.call('HSET', row, 'epoch', holder, 'turns', 0)
    end
    redis.call('RPUSH', turns, turn)
    redis.call('HINCRBY', row, 'turns', 1)
    touch()
    redis.call('ZADD', listed, 0, id)
    if ends_lease == '1' then release() end
    return {'ok'}
elseif action == 'renew' and is_held then extend_lease()
elseif action == 'release' and is_held then release()
elseif action == 'read' and tonumber(stored_count or 0) > 0 then return record()
elseif action == 'delete' then return delete()
elseif action == 'list' then  -- One page of the ids that come after `id`.
    return {'ok', redis.call('ZRANGEBYLEX', listed, '(' .. id, '+', 'LIMIT', 0, ARGV[8])}
elseif action == 'idle' then  -- One page of the ids that are idle for `seconds`, and a cursor.
    local page_size, cursor = unpack(ARGV, 8, 9)
    local next_cursor, page = unpack(redis.call('ZSCAN', touched, cursor, 'COUNT', page_size))
    local idle = {}
    for i = 1, #page, 2 do
        if tonumber(page[i + 1]) <= now - seconds then table.insert(idle, page[i]) end
    end
    return {'ok', idle, next_cursor}
elseif action == 'prune' and is_free then  -- Delete `id` if it is still idle.
    if tonumber(redis.call('ZSCORE', touched, id) or now) <= now - seconds then return delete() end
elseif action == 'set due' and is_held then
    set_entry(due, ARGV[8])
    spare()
    return {'ok'}
elseif action == 'claim due' or action == 'claim inboxes' then
    local index = action == 'claim due' and due or inboxes
    local due_by, due_again, limit = unpack(ARGV, 8, 10)
    local taken = redis.call('ZRANGEBYSCORE', index, '-inf', due_by, 'LIMIT', 0, limit)
    for _, name in ipairs(taken) do redis.call('ZADD', index, due_again, name) end
    return {'ok', taken}

elseif action == 'post' then  -- Its result is the key's earlier record, if there is one.
    local at, limit, new_epoch, key, text = unpack(ARGV, 8, 12)
    local size = inbox_size()
    local earlier = size > 0 and redis.call('HGET', inbox, key)
    if earlier then return {'ok', earlier} end
    if size >= tonumber(limit) then return {'no'} end
    begin_adding()
    add_event_index()
    if not stored_epoch then create(new_epoch) elseif size == 0 then clear_inbox() end
    local last = redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2] or 0
    redis.call('ZADD', order, last + 1, key)
    redis.call('HSET', inbox, key, text)
    redis.call('ZADD', inboxes, 'NX', at, id)
    store_files(13)
    spare()
    return {'ok'}
elseif action == 'inbox' then
    local records, size = {}, math.min(inbox_size(), tonumber(ARGV[8]))
    for i, key in ipairs(size > 0 and redis.call('ZRANGE', order, 0, size - 1) or {}) do
        records[i] = redis.call('HGET', inbox, key)
    end
    return {'ok', records}
elseif action == 'rewrite inbox' and is_held then
    for i = 8, #ARGV, 2 do
        if redis.call('HEXISTS', inbox, ARGV[i]) == 1 then
            redis.call('HSET', inbox, ARGV[i], ARGV[i + 1])
        end
    end
    return {'ok'}
elseif action == 'settle' then  -- Its result is the number of records left.
    local settled, at, due_at = KEYS[13], unpack(ARGV, 8, 9)
    local earlier = redis.call('GET', settled)
    if earlier then return {'ok', tonumber(earlier)} end  -- The client has retried this call.
    if not is_held then return {'no'} end
    release()  -- A deletion comes first, so that a server that is out of memory still settles.
    if inbox_size() == 0 then clear_inbox() end
    for i = 10, #ARGV do
        redis.call('HDEL', inbox, ARGV[i])
        redis.call('ZREM', order, ARGV[i])
    end
    local left = inbox_size()
    set_entry(inboxes, left > 0 and at or '')
    set_entry(due, due_at)
    spare()
    if left == 0 and stored_epoch == holder and stored_count == '0' then delete() end
    redis.call('SET', settled, left, 'EX', seconds)
    return {'ok', left}
elseif action == 'write files' and is_held then  -- A count, that many keys to remove, then files.
    local last_removed = 8 + ARGV[8]
    store_files(last_removed + 1)
    for i = 9, last_removed do redis.call('HDEL', files, ARGV[i]) end
    return {'ok'}
elseif action == 'file keys' then
    return {'ok', stored_epoch and redis.call('HKEYS', files) or {}}
elseif action == 'set events' and is_held or action == 'set unknown events' then
    add_event_index()
    if action == 'set events' or redis.call('ZSCORE', unknown, id) then
        clear_events()
        for i = 8, #ARGV do
            local name = ARGV[i]
            redis.call('ZADD', events, 0, 'id:'..id..':'..name, 0, 'name:'..name..':'..id)
        end
    end
    return {'ok'}
elseif action == 'find events' then
    add_event_index()
    return {'ok', redis.call('ZRANGE', unknown, 0, -1), events_starting('name:' .. ARGV[8])}
elseif action == 'versions' then  -- The further keys are each id's row and list of turns.
    local found = {}
    for i = 13, #KEYS, 2 do
        local version = redis.call('HMGET', KEYS[i], 'epoch', 'turns')
        local length = tonumber(version[2] or 0)
        local is_there = length > 0 and redis.call('LLEN', KEYS[i + 1]) >= length
        table.insert(found, is_there and version or {})
    end
    return {'ok', found}
end
return {'no'}
""".replace("NEVER_IDLE", str(NEVER_IDLE))
