import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import javax.jms.*;
import javax.transaction.xa.XAResource;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.XATransactionId;

/** Uses a broker through JMS, and prints what it sees. Arguments: PART URL STOMP USER PASSWORD. */
public class JmsTour {
    static final long PATIENCE = 60_000;
    static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    static String url, stomp, user, password;

    interface Step {
        void run() throws Exception;
    }

    interface Tuning {
        void apply(ActiveMQConnectionFactory factory);
    }

    public static void main(String[] arguments) {
        url = arguments[1];
        stomp = arguments[2];
        user = arguments[3];
        password = arguments[4];
        try {
            if (arguments[0].equals("extras")) {
                extras();
            } else if (arguments[0].equals("bodies")) {
                foreignBodies();
            } else {
                bodies();
                acknowledgements();
                tuning();
                transactions();
                deadLetters();
                topics();
                virtualTopics();
                priorities();
                browsing();
                temporaries();
                crossing();
                OUT.println("wrong password: " + failure(() -> factory().createConnection(user, "wrong").start()));
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static ActiveMQConnectionFactory factory() {
        var factory = new ActiveMQConnectionFactory(user, password, url);
        factory.setTrustedPackages(List.of("java.util", "java.lang"));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(2);
        return factory;
    }

    /** A started connection with one session. */
    static class Link implements AutoCloseable {
        final Connection connection;
        final Session session;
        final MessageProducer producer;

        Link() throws JMSException {
            this(Session.AUTO_ACKNOWLEDGE, factory -> {});
        }

        Link(int mode, Tuning tuning) throws JMSException {
            var factory = factory();
            tuning.apply(factory);
            connection = factory.createConnection();
            connection.start();
            session = connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
            producer = session.createProducer(null);
        }

        void send(Destination destination, String... texts) throws JMSException {
            for (var text : texts) {
                producer.send(destination, session.createTextMessage(text));
            }
        }

        @Override
        public void close() throws JMSException {
            connection.close();
        }
    }

    static Queue queue(String... texts) throws JMSException {
        var queue = new ActiveMQQueue(UUID.randomUUID().toString());
        try (var link = new Link()) {
            link.send(queue, texts);
        }
        return queue;
    }

    /** The text, with a star for a redelivery. */
    static String text(Message message) throws JMSException {
        return ((TextMessage) message).getText() + (message.getJMSRedelivered() ? "*" : "");
    }

    static List<String> take(MessageConsumer consumer, int count) throws JMSException {
        var texts = new ArrayList<String>();
        while (texts.size() < count) {
            texts.add(text(consumer.receive(PATIENCE)));
        }
        return texts;
    }

    static List<String> leftIn(Queue queue) throws JMSException {
        try (var link = new Link()) {
            link.send(queue, "end");
            var consumer = link.session.createConsumer(queue);
            var texts = new ArrayList<String>();
            for (String text; !(text = text(consumer.receive(PATIENCE))).equals("end"); ) {
                texts.add(text);
            }
            return texts;
        }
    }

    static String failure(Step step) {
        try {
            step.run();
            return "none";
        } catch (Exception error) {
            return error.getClass().getSimpleName();
        }
    }

    static void bodies() throws JMSException {
        for (boolean compressed : new boolean[] {false, true}) {
            try (var link = new Link(Session.AUTO_ACKNOWLEDGE, it -> it.setUseCompression(compressed))) {
                var session = link.session;
                var text = session.createTextMessage("h\u00e9llo \ud83d\ude00");
                text.setJMSCorrelationID("c");
                text.setJMSType("t");
                text.setJMSReplyTo(new ActiveMQTopic("r"));
                for (Object value : List.of(true, (byte) 1, (short) 2, 3, 4L, 5.5f, 6.5, "\u20ac", List.of(7))) {
                    text.setObjectProperty(value instanceof List ? "List" : value.getClass().getSimpleName(), value);
                }
                var bytes = session.createBytesMessage();
                bytes.writeBytes(new byte[] {0, -1, 2});
                var map = session.createMapMessage();
                map.setLong("n", 9);
                var stream = session.createStreamMessage();
                stream.writeDouble(1.5);
                var object = session.createObjectMessage(new ArrayList<>(List.of("x", 1)));
                var large = session.createTextMessage("\u00e9".repeat(2_000_000));
                var queue = queue();
                for (var it : List.of(text, bytes, map, stream, object, large, session.createTextMessage(), session.createMessage())) {
                    link.producer.send(queue, it, DeliveryMode.PERSISTENT, 7, 0);
                }
                var consumer = session.createConsumer(queue);
                var got = (TextMessage) consumer.receive(PATIENCE);
                var properties = new TreeMap<String, Object>();
                for (Object name : Collections.list(got.getPropertyNames())) {
                    properties.put((String) name, got.getObjectProperty((String) name));
                }
                var read = new byte[3];
                ((BytesMessage) consumer.receive(PATIENCE)).readBytes(read);
                OUT.println("bodies, compressed " + compressed + ": " + Arrays.asList(
                        got.getText(), got.getJMSCorrelationID(), got.getJMSType(), got.getJMSReplyTo(),
                        got.getJMSPriority(), got.getJMSMessageID().equals(text.getJMSMessageID()),
                        got.getJMSTimestamp() == text.getJMSTimestamp(), properties, Arrays.toString(read),
                        ((MapMessage) consumer.receive(PATIENCE)).getObject("n"),
                        ((StreamMessage) consumer.receive(PATIENCE)).readDouble(),
                        ((ObjectMessage) consumer.receive(PATIENCE)).getObject(),
                        text(consumer.receive(PATIENCE)).equals(large.getText()), text(consumer.receive(PATIENCE)),
                        consumer.receive(PATIENCE).getClass().getSimpleName()));
            }
        }
    }

    static void acknowledgements() throws JMSException {
        int[] modes = {Session.AUTO_ACKNOWLEDGE, Session.CLIENT_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE};
        for (int mode : modes) {
            var queue = queue("a", "b", "c", "d");
            try (var link = new Link(mode, it -> {})) {
                var consumer = link.session.createConsumer(queue);
                consumer.receive(PATIENCE);
                consumer.receive(PATIENCE).acknowledge();
                consumer.receive(PATIENCE);
            }
            OUT.println("acknowledge mode " + mode + " leaves " + leftIn(queue));
        }
        try (var link = new Link(Session.CLIENT_ACKNOWLEDGE, it -> it.getPrefetchPolicy().setAll(2))) {
            var consumer = link.session.createConsumer(queue("a", "b", "c", "d", "e"));
            OUT.println("beyond the prefetch: " + take(consumer, 5));
            link.session.recover();
            OUT.println("recovered: " + take(consumer, 5));
        }
        try (var link = new Link(Session.AUTO_ACKNOWLEDGE, it -> it.getPrefetchPolicy().setAll(0))) {
            var consumer = link.session.createConsumer(queue("a", "b"));
            OUT.println("pulled: " + take(consumer, 2) + " " + consumer.receiveNoWait() + " " + consumer.receive(50));
        }
    }

    static void tuning() throws Exception {
        var tunings = new TreeMap<String, Tuning>();
        tunings.put("optimizeAcknowledge", it -> it.setOptimizeAcknowledge(true));
        tunings.put("alwaysSessionAsync=false", it -> it.setAlwaysSessionAsync(false));
        tunings.put("useAsyncSend", it -> it.setUseAsyncSend(true));
        tunings.put("producerWindowSize", it -> {
            it.setUseAsyncSend(true);
            it.setProducerWindowSize(4096);
        });
        for (var tuning : tunings.entrySet()) {
            var queue = queue();
            int inOrder = 0;
            try (var link = new Link(Session.AUTO_ACKNOWLEDGE, tuning.getValue())) {
                var arrivals = new LinkedBlockingQueue<Message>();
                var listening = link.connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
                listening.createConsumer(new ActiveMQQueue(queue.getQueueName() + "?consumer.prefetchSize=20"))
                        .setMessageListener(arrivals::add);
                for (int number = 0; number < 200; number++) {
                    link.send(queue, "" + number);
                }
                for (int number = 0; number < 200; number++) {
                    inOrder += text(arrivals.poll(PATIENCE, TimeUnit.MILLISECONDS)).equals("" + number) ? 1 : 0;
                }
                link.connection.stop();
            }
            OUT.println(tuning.getKey() + ": " + inOrder + " in order, leaves " + leftIn(queue));
        }
    }

    static void transactions() throws JMSException {
        Queue in = queue("a", "b"), out = queue();
        try (var link = new Link(Session.SESSION_TRANSACTED, it -> {})) {
            var consumer = link.session.createConsumer(in);
            link.send(out, "undone " + take(consumer, 1));
            link.session.rollback();
            link.send(out, "done " + take(consumer, 1));
            OUT.println("before the commit: " + leftIn(out));
            link.session.commit();
            link.send(out, "abandoned " + take(consumer, 1));
        }
        OUT.println("after it: " + leftIn(in) + " " + leftIn(out));
    }

    static void deadLetters() throws Exception {
        var dead = new ActiveMQQueue("ActiveMQ.DLQ");
        leftIn(dead);
        var queue = queue("poison");
        try (var link = new Link(Session.SESSION_TRANSACTED, it -> {}); var other = new Link()) {
            var consumer = link.session.createConsumer(queue);
            for (int attempt = 0; attempt < 3; attempt++) {
                consumer.receive(PATIENCE);
                link.session.rollback();
            }
            var undertaker = other.session.createConsumer(dead);
            var letter = (ActiveMQMessage) undertaker.receive(PATIENCE);
            OUT.println("dead letter: " + text(letter) + " " + letter.getJMSDestination() + " " + queue.equals(letter.getOriginalDestination()));
            consumer.close();
            other.producer.send(queue, other.session.createTextMessage("late"), DeliveryMode.PERSISTENT, 4, 300);
            Thread.sleep(400);
            OUT.println("expired: " + leftIn(queue) + " " + text(undertaker.receive(PATIENCE)));
        }
    }

    static void topics() throws JMSException {
        var prefix = UUID.randomUUID().toString();
        Topic one = new ActiveMQTopic(prefix + ".one"), all = new ActiveMQTopic(prefix + ".>");
        Tuning named = it -> it.setClientID(prefix);
        try (var publisher = new Link()) {
            try (var link = new Link(Session.AUTO_ACKNOWLEDGE, named)) {
                link.session.createDurableSubscriber(all, "s").close();
                var foreign = link.session.createConsumer(one, null, true);
                link.send(one, "own");
                publisher.send(one, "foreign");
                OUT.println("noLocal: " + take(foreign, 1));
                OUT.println("same client id: " + failure(() -> new Link(Session.AUTO_ACKNOWLEDGE, named)));
            }
            publisher.send(one, "while away");
            try (var link = new Link(Session.AUTO_ACKNOWLEDGE, named)) {
                var subscriber = link.session.createDurableSubscriber(all, "s");
                OUT.println("durable: " + take(subscriber, 3));
                OUT.println("unsubscribe in use: " + failure(() -> link.session.unsubscribe("s")));
                subscriber.close();
                link.session.unsubscribe("s");
                OUT.println("unsubscribe twice: " + failure(() -> link.session.unsubscribe("s")));
            }
        }
    }

    static void virtualTopics() throws JMSException {
        var topic = new ActiveMQTopic("VirtualTopic." + UUID.randomUUID());
        Queue away = new ActiveMQQueue("Consumer.A." + topic.getTopicName()), present = new ActiveMQQueue("Consumer.B." + topic.getTopicName());
        try (var link = new Link(); var publisher = new Link(Session.SESSION_TRANSACTED, it -> {})) {
            link.session.createConsumer(away).close();
            MessageConsumer consumer = link.session.createConsumer(present), subscriber = link.session.createConsumer(topic);
            publisher.send(topic, "a", "b");
            publisher.session.commit();
            var first = (ActiveMQMessage) consumer.receive(PATIENCE);
            OUT.println("virtual topic: " + text(first) + " " + present.equals(first.getJMSDestination()) + " " + topic.equals(first.getOriginalDestination())
                    + " " + take(consumer, 1) + " " + take(subscriber, 2) + " " + leftIn(away));
            ((ActiveMQConnection) link.connection).destroyDestination((ActiveMQQueue) away);
            link.send(topic, "c");
            OUT.println("after destroying its queue: " + leftIn(away));
        }
    }

    static void priorities() throws JMSException {
        var queue = queue();
        try (var link = new Link()) {
            var low = link.session.createConsumer(queue);
            var high = link.session.createConsumer(new ActiveMQQueue(queue.getQueueName() + "?consumer.priority=5"));
            link.send(queue, "a", "b", "c");
            OUT.println("consumer.priority: " + take(high, 3) + " " + low.receiveNoWait());
        }
    }

    /** Reads what a STOMP client left in one queue, and fills another for it. */
    static void foreignBodies() throws JMSException {
        try (var link = new Link()) {
            var consumer = link.session.createConsumer(new ActiveMQQueue("to-java"));
            var map = (MapMessage) consumer.receive(PATIENCE);
            OUT.println(map.getObject("city") + " " + (Long) map.getObject("n") + " " + ((BytesMessage) consumer.receive(PATIENCE)).readByte());
        }
        for (boolean compressed : new boolean[] {false, true}) {
            try (var link = new Link(Session.AUTO_ACKNOWLEDGE, it -> it.setUseCompression(compressed))) {
                var map = link.session.createMapMessage();
                map.setString("city", "Troms\u00f8");
                map.setLong("n", 9);
                map.setObjectProperty("list", List.of(7));
                var stream = link.session.createStreamMessage();
                stream.writeDouble(1.5);
                stream.writeString("\u20ac");
                stream.writeBytes(new byte[] {0, -1});
                for (var it : List.of(map, stream, link.session.createObjectMessage("hi"))) {
                    link.producer.send(new ActiveMQQueue("from-java"), it);
                }
            }
        }
    }

    static void browsing() throws JMSException {
        var queue = queue("a", "b", "c");
        try (var link = new Link(Session.AUTO_ACKNOWLEDGE, it -> it.getPrefetchPolicy().setAll(2))) {
            var texts = new ArrayList<String>();
            for (Object message : Collections.list(link.session.createBrowser(queue).getEnumeration())) {
                texts.add(text((Message) message));
            }
            OUT.println("browsed: " + texts + " leaves " + leftIn(queue));
        }
    }

    static void temporaries() throws JMSException {
        try (var asker = new Link(); var server = new Link()) {
            var queue = queue();
            var answers = asker.session.createTemporaryQueue();
            var request = asker.session.createTextMessage("ping");
            request.setJMSReplyTo(answers);
            asker.producer.send(queue, request);
            var replyTo = server.session.createConsumer(queue).receive(PATIENCE).getJMSReplyTo();
            server.send(replyTo, "pong");
            var consumer = asker.session.createConsumer(answers);
            OUT.println("reply: " + take(consumer, 1));
            consumer.close();
            answers.delete();
            OUT.println("deleted: " + failure(() -> asker.send(answers, "late")));
        }
    }

    static String frame(Socket socket) throws IOException {
        var bytes = new ByteArrayOutputStream();
        for (int next; (next = socket.getInputStream().read()) > 0; ) {
            bytes.write(next);
        }
        return bytes.toString(StandardCharsets.UTF_8).stripLeading();
    }

    static void crossing() throws Exception {
        Queue there = queue(), back = queue();
        var address = stomp.split(":");
        try (var link = new Link(Session.AUTO_ACKNOWLEDGE, it -> it.setUseCompression(true));
                var plain = new Link();
                var socket = new Socket(address[0], Integer.parseInt(address[1]))) {
            socket.setSoTimeout((int) PATIENCE);
            var send = "SEND\ndestination:/queue/" + back.getQueueName() + "\nown:\u00e9\n";
            var frames = "CONNECT\naccept-version:1.2\nlogin:" + user + "\npasscode:" + password + "\n\n\0"
                    + send + "\n\u20ac\0" + send + "content-length:2\n\n\0a\0"
                    + "SUBSCRIBE\nid:0\ndestination:/queue/" + there.getQueueName() + "\n\n\0";
            socket.getOutputStream().write(frames.getBytes(StandardCharsets.UTF_8));
            frame(socket);
            var consumer = link.session.createConsumer(back);
            var text = consumer.receive(PATIENCE);
            var bytes = (BytesMessage) consumer.receive(PATIENCE);
            OUT.println("from STOMP: " + text(text) + " " + text.getObjectProperty("own") + " " + bytes.readShort());
            for (var sender : List.of(plain, link)) {
                var reply = sender.session.createBytesMessage();
                reply.writeBytes(new byte[] {'o', 'k'});
                reply.setIntProperty("n", 3);
                sender.send(there, "\u20ac");
                sender.producer.send(there, reply);
                String first = frame(socket), second = frame(socket);
                OUT.println("to STOMP: " + first.split("\n\n")[1] + " " + second.split("\n\n")[1] + " "
                        + second.contains("\ncontent-length:2\n") + " " + second.contains("\nn:3\n"));
            }
        }
    }

    static void extras() throws JMSException {
        var queue = queue();
        try (var link = new Link()) {
            var steps = new ArrayList<Step>();
            steps.add(() -> link.session.createConsumer(queue, "a = 1"));
            for (var property : List.of("AMQ_SCHEDULED_DELAY", "JMSXGroupID")) {
                var message = link.session.createMessage();
                message.setStringProperty(property, "1");
                steps.add(() -> link.producer.send(queue, message));
            }
            steps.add(() -> {
                var xid = new XATransactionId();
                xid.setGlobalTransactionId(new byte[] {1});
                xid.setBranchQualifier(new byte[] {1});
                var connection = new ActiveMQXAConnectionFactory(user, password, url).createXAConnection();
                var resource = connection.createXASession().getXAResource();
                resource.start(xid, XAResource.TMNOFLAGS);
                resource.end(xid, XAResource.TMSUCCESS);
                resource.rollback(xid);
            });
            for (var step : steps) {
                try {
                    step.run();
                    OUT.println("accepted");
                } catch (Exception error) {
                    OUT.println(error.getMessage());
                }
            }
        }
    }
}
